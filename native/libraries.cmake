# Finds the system's image libraries, or says what to install.
include(CheckCXXSourceCompiles)

find_package(JPEG QUIET)
find_package(PNG QUIET)
find_path(DEFLATE_INCLUDE_DIR libdeflate.h)
find_library(DEFLATE_LIBRARY deflate)

if(JPEG_FOUND AND NOT HAS_JPEG_TURBO)
  unset(HAS_JPEG_TURBO CACHE)  # The build folder is kept, and the user may have upgraded since.
  set(CMAKE_REQUIRED_INCLUDES ${JPEG_INCLUDE_DIRS})
  # 2.0.90 is the beta of 2.1, which RHEL 9 has.
  check_cxx_source_compiles("
    #include <cstdio>
    #include <jpeglib.h>
    static_assert(LIBJPEG_TURBO_VERSION_NUMBER >= 2000090);
    int main() {}" HAS_JPEG_TURBO)
endif()

if(NOT HAS_JPEG_TURBO)
  list(APPEND MISSING "libjpeg-turbo 2.1 or later")
endif()
if(NOT PNG_FOUND)
  list(APPEND MISSING "libpng")
endif()
if(NOT DEFLATE_INCLUDE_DIR OR NOT DEFLATE_LIBRARY)
  list(APPEND MISSING "libdeflate")
endif()

if(MISSING)
  list(JOIN MISSING ", " MISSING)
  message(FATAL_ERROR
    "Not found: ${MISSING}. Install the libraries with their headers, then try again:\n"
    "  Debian, Ubuntu:     sudo apt-get install libjpeg-dev libpng-dev libdeflate-dev\n"
    "  Fedora, RHEL+EPEL:  sudo dnf install libjpeg-turbo-devel libpng-devel libdeflate-devel\n"
    "  macOS:              brew install jpeg-turbo libpng libdeflate\n"
    "  conda:              conda install libjpeg-turbo libpng libdeflate zlib\n"
    "If they lie in a folder of their own, name it in the variable CMAKE_PREFIX_PATH.")
endif()
