// The weights of each resampling filter, as fixed-point numbers.
#include <algorithm>
#include <cmath>
#include <utility>

#include "images/stage.h"

namespace unischema::images {
namespace {

double triangle(double x) { return std::max(1 - std::abs(x), 0.0); }

double cubic(double x, double a) {
  x = std::abs(x);
  return x < 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
}

double lanczos(double x, double lobes) {
  const auto sinc = [](double t) { return t == 0 ? 1 : std::sin(t * M_PI) / (t * M_PI); };
  return std::abs(x) < lobes ? sinc(x) * sinc(x / lobes) : 0;
}

// Antialiased filters are Pillow's, and widen as the image shrinks. Aliased ones are OpenCV's, and do not.
class Kernel {
 public:
  Kernel(Filter filter, double scale)
      : filter_(filter), scale_(scale), stretch_(repeats_edge() ? 1 : std::max(scale, 1.0)) {}

  bool repeats_edge() const { return filter_ >= Filter::kAliasedBilinear; }

  double radius() const {
    constexpr double kRadii[] = {0, 1, 2, 3, 0.5, 0, 1, 2, 4, 0};
    return filter_ == Filter::kArea ? (scale_ + 1) / 2 : kRadii[int(filter_)] * stretch_;
  }

  double weight(double distance) const {
    const double x = distance / stretch_;
    switch (filter_) {
      case Filter::kBilinear:
      case Filter::kAliasedBilinear:
        return triangle(x);
      case Filter::kBicubic:
        return cubic(x, -0.5);
      case Filter::kAliasedBicubic:
        return cubic(x, -0.75);
      case Filter::kLanczos:
        return lanczos(x, 3);
      case Filter::kAliasedLanczos:
        return lanczos(x, 4);
      case Filter::kArea:
        return std::max(std::min(distance + 0.5, scale_ / 2) - std::max(distance - 0.5, -scale_ / 2), 0.0);
      case Filter::kBox:
        return x > -0.5 && x <= 0.5;
      default:
        return 1;
    }
  }

 private:
  Filter filter_;
  double scale_, stretch_;
};

}  // namespace

void Taps::build(const Axis& axis, Filter filter, int shrink) {
  const double scale = double(axis.box_size) / axis.resized;
  const Kernel kernel(filter, scale);
  const double radius = kernel.radius();
  const int shift = __builtin_ctz(shrink);
  const auto source_of = [&](int64_t in_box) {
    in_box = std::clamp<int64_t>(in_box, 0, axis.box_size - 1);
    return (axis.box_start + (axis.mirror_box ? axis.box_size - 1 - in_box : in_box)) >> shift;
  };

  size = axis.window_size;
  stride = (int64_t(2 * radius) / shrink + 6) / 4 * 4;
  const int64_t padded_size = (size + 3) / 4 * 4;  // Vector code makes four pixels at a time.
  firsts.resize(padded_size);
  counts.resize(padded_size);
  weights.assign(padded_size * stride, 0);
  longest = 0;
  source = {INT64_MAX, 0};

  // Pillow finds the nearest pixel by repeated addition, and ties fall as that rounds.
  double nearest = scale / 2;
  for (int64_t i = 0; filter == Filter::kNearest && i < axis.window_start; ++i) nearest += scale;
  std::vector<double> shares(stride);
  for (int64_t i = 0; i < size; ++i, nearest += scale) {
    const double centre = (axis.window_start + i + 0.5) * scale;
    Span span{int64_t(std::floor(centre - radius + 0.5)), int64_t(centre + radius + 0.5)};
    if (filter == Filter::kAliasedNearest)
      nearest = (axis.window_start + i) * (1 / (double(axis.resized) / axis.box_size));
    if (filter == Filter::kNearest || filter == Filter::kAliasedNearest) {
      span = {int64_t(nearest), int64_t(nearest) + 1};
    } else if (!kernel.repeats_edge()) {
      span = {std::max<int64_t>(span.start, 0), std::min(span.stop, axis.box_size)};
    }
    const auto [first, last] = std::minmax({source_of(span.start), source_of(span.stop - 1)});
    const int64_t count = last - first + 1, pixel = axis.mirror_window ? size - 1 - i : i;
    double total = 0;
    for (int64_t at = span.start; at < span.stop; ++at) {
      const double weight = kernel.weight(at - centre + 0.5);
      shares[source_of(at) - first] += weight;
      total += weight;
    }
    if (total == 0) total = shares[0] = 1;  // Rounding put the only pixel just outside a box filter.
    // Rounding the running sum makes the weights add up to exactly one. Summing in the box's own direction
    // makes a mirrored box give what a mirrored image would.
    const double unit = (1 << kPrecision) / total;
    double sum = 0;
    for (int64_t step = 0, given = 0; step < count; ++step) {
      const int64_t tap = axis.mirror_box ? count - 1 - step : step;
      sum += std::exchange(shares[tap], 0) * unit;
      const int64_t due = int64_t(sum + 0.5 + (1 << kPrecision)) - (1 << kPrecision);
      weights[pixel * stride + tap] = due - std::exchange(given, due);
    }
    firsts[pixel] = first;
    counts[pixel] = count;
    longest = std::max(longest, count);
    source = {std::min(source.start, first), std::max(source.stop, last + 1)};
  }
  std::fill(firsts.begin() + size, firsts.end(), source.start);
}

}  // namespace unischema::images
