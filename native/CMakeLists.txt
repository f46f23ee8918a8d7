cmake_minimum_required(VERSION 3.18)
project(unischema_io_native LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
include(libraries.cmake)

file(GLOB_RECURSE SOURCES CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_native NOMINSIZE NOSTRIP ${SOURCES})
target_include_directories(_native PRIVATE . ${DEFLATE_INCLUDE_DIR})
target_link_libraries(_native PRIVATE JPEG::JPEG PNG::PNG ${DEFLATE_LIBRARY})
# Fused multiply-add would round differently from one machine to the next.
target_compile_options(_native PRIVATE -Wall -Wextra -ffp-contract=off)

# Libraries from CMAKE_PREFIX_PATH must be found at run time too.
set_target_properties(_native PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS _native LIBRARY DESTINATION unischema_io)
