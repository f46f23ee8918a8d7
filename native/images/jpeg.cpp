// Decodes a rectangle of a JPEG with libjpeg-turbo.
#include <algorithm>
#include <array>
#include <csetjmp>
#include <string>

#include "images/huffman.h"
#include "images/image.h"
// jerror.h needs the configuration that jpeglib.h loads.
#include <jerror.h>

namespace unischema::images {
namespace {

// Every scan of a progressive file walks the whole image. Real files have about ten.
constexpr int kMaxScans = 256;
// Below this, building our larger Huffman tables may cost more than they save.
constexpr size_t kOwnHuffmanBytes = 6000;

// How libjpeg's `jpeg_entropy_decoder` begins, in every release from 6b to libjpeg-turbo 3. Its header,
// jpegint.h, is not installed everywhere. It is private, so `has_own_huffman` tries it before we rely on it.
struct EntropyMethods {
  void (*start_pass)(j_decompress_ptr);
  boolean (*decode_mcu)(j_decompress_ptr, JBLOCKROW*);
};

class Decompressor {
 public:
  jpeg_decompress_struct jpeg{};

  Decompressor() {
    jpeg.err = jpeg_std_error(&errors_);
    jpeg.client_data = this;
    errors_.error_exit = on_error;
    errors_.emit_message = on_message;
    progress_.progress_monitor = on_progress;
  }
  Decompressor(const Decompressor&) = delete;
  ~Decompressor() { jpeg_destroy_decompress(&jpeg); }

  // libjpeg reports errors by a jump out of `calls`, which therefore must hold nothing with a destructor.
  template <typename Calls>
  void guarded(Calls calls) {
    if (!setjmp(jump_)) return calls();
    // These are not the file's fault, so they must not have its row skipped.
    const int code = fault_ == message_ ? errors_.msg_code : JMSG_NOMESSAGE;
    if (code == JERR_OUT_OF_MEMORY) throw std::bad_alloc();
    if (code == JERR_BAD_LIB_VERSION || code == JERR_BAD_STRUCT_SIZE) throw std::runtime_error(fault_);
    throw BadImage(std::string("damaged JPEG: ") + fault_);
  }

  void open(Bytes file) {
    guarded([&] {
      jpeg_create_decompress(&jpeg);
      jpeg.progress = &progress_;
      jpeg_mem_src(&jpeg, file.data, file.size);
      jpeg_read_header(&jpeg, TRUE);
    });
  }

  void use_own_huffman(Span mcu_columns) {
    thread_local const auto scan = std::make_unique<HuffmanScan>();
    scan_ = scan.get();
    scan_->start(jpeg, mcu_columns);
    reinterpret_cast<EntropyMethods*>(jpeg.entropy)->decode_mcu = on_mcu;
  }

  // Counts the calls of what should be `decode_mcu` over one scanline, and writes through no pointer.
  int count_mcus(JSAMPROW line) {
    guarded([&] {
      jpeg_start_decompress(&jpeg);
      reinterpret_cast<EntropyMethods*>(jpeg.entropy)->decode_mcu = [](j_decompress_ptr from, JBLOCKROW*) {
        return boolean(++owner(from->client_data).mcus_ > 0);
      };
      jpeg_read_scanlines(&jpeg, &line, 1);
    });
    return mcus_;
  }

 private:
  static Decompressor& owner(void* client_data) { return *static_cast<Decompressor*>(client_data); }

  [[noreturn]] void fail(const char* fault) {
    fault_ = fault;
    std::longjmp(jump_, 1);
  }

  static void on_error(j_common_ptr common) {
    Decompressor& self = owner(common->client_data);
    common->err->format_message(common, self.message_);
    self.fail(self.message_);
  }

  // After most warnings libjpeg makes pixels up. These few are quirks of real cameras, and lose nothing.
  static void on_message(j_common_ptr common, int level) {
    const int code = common->err->msg_code;
    const bool is_harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR ||
                             code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL;
    if (level < 0 && !is_harmless) on_error(common);
  }

  static void on_progress(j_common_ptr common) {
    Decompressor& self = owner(common->client_data);
    if (self.jpeg.input_scan_number > kMaxScans) self.fail("it has too many scans");
  }

  static boolean on_mcu(j_decompress_ptr jpeg, JBLOCKROW* blocks) {
    Decompressor& self = owner(jpeg->client_data);
    if (const char* fault = self.scan_->next_mcu(blocks)) self.fail(fault);
    return TRUE;
  }

  jpeg_error_mgr errors_;
  jpeg_progress_mgr progress_{};
  std::jmp_buf jump_;
  char message_[JMSG_LENGTH_MAX];
  const char* fault_ = nullptr;
  HuffmanScan* scan_ = nullptr;
  int mcus_ = 0;
};

// JPEG holds inks inverted, as Adobe writes them. `out` may be `inks`.
void cmyk_to_rgb(const uint8_t* inks, int64_t count, int64_t channels, uint8_t* out) {
  for (; count--; inks += 4, out += channels) {
    const int white = inks[3];
    for (int c = 0; c < 3; ++c) out[c] = (inks[c] * white + 127) / 255;
    if (channels == 4) out[3] = 255;
  }
}

Pixels decode(Bytes file, Shape shape, Span rows, Span columns, int shrink, uint8_t* target, bool is_own) {
  Decompressor decompressor;
  jpeg_decompress_struct& jpeg = decompressor.jpeg;
  decompressor.open(file);
  if (jpeg.image_height != shape.height || jpeg.image_width != shape.width) {
    throw BadImage("damaged JPEG: it states two sizes");
  }
  const bool has_inks = jpeg.num_components == 4 && shape.channels > 1;
  jpeg.out_color_space = has_inks              ? JCS_CMYK
                         : shape.channels == 1 ? JCS_GRAYSCALE
                         : shape.channels == 3 ? JCS_EXT_RGB
                                               : JCS_EXT_RGBA;
  jpeg.scale_num = 1;
  jpeg.scale_denom = shrink;

  JDIMENSION left, width;
  bool is_one_huffman_scan;
  decompressor.guarded([&] {
    is_one_huffman_scan = !jpeg_has_multiple_scans(&jpeg) && !jpeg.arith_code;
    jpeg_start_decompress(&jpeg);
    // Chroma upsampling looks at neighbours, and changes its method for a strip of under three samples.
    const int64_t margin = jpeg.max_h_samp_factor > 1 ? 2 * jpeg.max_h_samp_factor + 1 : 0;
    left = std::max<int64_t>(columns.start - margin, 0);
    width = std::min<int64_t>(columns.stop + margin, jpeg.output_width) - left;
    jpeg_crop_scanline(&jpeg, &left, &width);
  });
  if (is_one_huffman_scan && is_own) {
    const int64_t mcu_width = DCTSIZE / shrink * (jpeg.num_components == 1 ? 1 : jpeg.max_h_samp_factor);
    decompressor.use_own_huffman({left / mcu_width, (left + width - 1) / mcu_width + 1});
  }

  thread_local Scratch scratch;
  const int64_t stride = int64_t{width} * jpeg.output_components;
  uint8_t* decoded = target && !has_inks ? target : scratch.reserve(rows.size() * stride);
  decompressor.guarded([&] {
    if (rows.start) jpeg_skip_scanlines(&jpeg, rows.start);
    while (jpeg.output_scanline < rows.stop) {
      JSAMPROW lines[16];
      const int count = std::min<int64_t>(std::size(lines), rows.stop - jpeg.output_scanline);
      for (int i = 0; i < count; ++i) lines[i] = decoded + (jpeg.output_scanline + i - rows.start) * stride;
      jpeg_read_scanlines(&jpeg, lines, count);
    }
  });
  uint8_t* out = target ? target : decoded;
  if (has_inks) cmyk_to_rgb(decoded, rows.size() * width, shape.channels, out);
  return {out, width * shape.channels, shape.channels, rows.start, left};
}

// Tries the hook on a gradient of two MCUs: first only whether it is called for each, then its pixels.
bool hook_works() {
  using namespace std::string_literals;
  const std::string sample =
      "\xff\xd8\xff\xdb\0\x43\0"s + std::string(DCTSIZE2, 64) +
      "\xff\xc0\0\x11\x08\0\x10\0\x20\x03\x01\x22\0\x02\x11\0\x03\x11\0"
      "\xff\xda\0\x0c\x03\x01\0\x02\x11\x03\x11\0\x3f\0"
      "\xaa\x12\x9e\x12\xa7\x09\x4f\x09\x52\xa4\x44\x6a\x10\x04\xa7\x84\xa9\xc2\x53\xc2\x55\xa9\x1b\xc6\xa1"
      "\xff\xd9"s;
  const Bytes file{reinterpret_cast<const uint8_t*>(sample.data()), sample.size()};
  constexpr Shape kShape{16, 32, 3};
  std::array<uint8_t, kShape.height * kShape.width * kShape.channels> ours{}, theirs{};
  try {
    Decompressor counting;
    counting.open(file);
    if (counting.count_mcus(ours.data()) != 2) return false;
    decode(file, kShape, {0, kShape.height}, {0, kShape.width}, 1, ours.data(), true);
    decode(file, kShape, {0, kShape.height}, {0, kShape.width}, 1, theirs.data(), false);
  } catch (const BadImage&) {
    return false;
  }
  return ours == theirs;
}

}  // namespace

bool has_own_huffman() {
  // A new major release may have moved anything, so there the hook is not even tried.
  static const bool works = LIBJPEG_TURBO_VERSION_NUMBER < 4'000'000 && hook_works();
  return works;
}

Pixels decode_jpeg(Bytes file, Shape shape, Span rows, Span columns, int shrink, uint8_t* target) {
  const bool is_own = file.size >= kOwnHuffmanBytes && use_own_decoders && has_own_huffman();
  return decode(file, shape, rows, columns, shrink, target, is_own);
}

}  // namespace unischema::images
