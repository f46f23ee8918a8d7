// A net under extension modules that let a C++ exception escape, which would end the process.
#include <nanobind/nanobind.h>

#include <exception>

namespace unischema {

namespace nb = nanobind;

// `function` must not be written in Python, since an exception cannot pass through the interpreter's loop.
void bind_catching(nb::module_& module) {
  module.def("call_catching", [](nb::handle function, nb::tuple arguments) {
    PyObject* result;
    try {
      result = PyObject_CallObject(function.ptr(), arguments.ptr());
    } catch (const std::exception& error) {
      throw nb::value_error(error.what());
    }
    if (!result) throw nb::python_error();
    return nb::steal(result);
  });
}

}  // namespace unischema
