cmake_minimum_required(VERSION 3.25)
include(cmake/Toolchain.cmake)
project(fusec VERSION 0.1.0 DESCRIPTION "A graph-kernel fusion compiler" LANGUAGES C CXX)

option(FUSEC_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(FUSEC_RUNTIME_ONLY "Build only the runtime, which needs no LLVM" OFF)
set(FUSEC_SANITIZE "" CACHE STRING "What to pass to -fsanitize, such as thread")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# Ahead of our flags, since an extension must leave Python's symbols undefined.
if(SKBUILD)
  add_subdirectory(python)
  if(FUSEC_BUILD_DIR)
    return()
  endif()
endif()

include(cmake/Flags.cmake)
# Header-only, so that libfusec.so needs no libfmt at run time. So a cross build may use this
# machine's package too.
find_package(fmt REQUIRED PATHS /usr/lib/${CMAKE_HOST_SYSTEM_PROCESSOR}-linux-gnu/cmake)
link_libraries(fmt::fmt-header-only)
if(fmt_VERSION_MAJOR EQUAL 10)
  # Clang 22 rejects this version's compile-time checks of its own format strings.
  add_compile_definitions(FMT_CONSTEVAL=)
endif()
include(cmake/Install.cmake)

add_subdirectory(runtime)
if(FUSEC_RUNTIME_ONLY)
  if(FUSEC_SANITIZE)
    add_subdirectory(test/unit/runtime)
  endif()
  return()
endif()

include(cmake/Mlir.cmake)
add_subdirectory(dialects)
add_subdirectory(passes)
add_subdirectory(compiler)
add_subdirectory(tools)
if(FUSEC_BUILD_TESTS)
  enable_testing()
  add_subdirectory(test)
endif()
