#include <nanobind/nanobind.h>

namespace unischema {
void bind_catching(nanobind::module_& module);
void bind_checksum(nanobind::module_& module);
void bind_colour(nanobind::module_& module);
void bind_footer(nanobind::module_& module);
void bind_gather(nanobind::module_& module);
void bind_holes(nanobind::module_& module);
void bind_images(nanobind::module_& module);
void bind_order(nanobind::module_& module);
void bind_pages(nanobind::module_& module);
void bind_plain(nanobind::module_& module);
void bind_records(nanobind::module_& module);
void bind_stack(nanobind::module_& module);
void bind_text(nanobind::module_& module);
void bind_strings(nanobind::module_& module);
}  // namespace unischema

NB_MODULE(_native, module) {
  module.doc() = "The hot loops of unischema-io. Each call takes whole columns and releases the GIL.";
  // Python frees nothing that a daemon thread holds, or in a fork the parent's threads. That is no leak.
  nanobind::set_leak_warnings(false);
  unischema::bind_catching(module);
  unischema::bind_checksum(module);
  unischema::bind_colour(module);
  unischema::bind_footer(module);
  unischema::bind_gather(module);
  unischema::bind_holes(module);
  unischema::bind_images(module);
  unischema::bind_order(module);
  unischema::bind_pages(module);
  unischema::bind_plain(module);
  unischema::bind_records(module);
  unischema::bind_stack(module);
  unischema::bind_text(module);
  unischema::bind_strings(module);
}
