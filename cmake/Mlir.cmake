# Finds LLVM and MLIR 22, and defines how our code is built and linked against them.
find_package(MLIR 22.1 CONFIG HINTS /usr/lib/llvm-22)
if(NOT MLIR_FOUND)
  message(FATAL_ERROR "MLIR 22 was not found. Run `make` to install it, or pass -DMLIR_DIR=...")
endif()
list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)
include(AddLLVM)
include(AddMLIR)
include_directories(SYSTEM ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})

# Debian's static targets name the shared libLLVM, which would clash with any other LLVM in the
# host process. So we name the archives and let the linker take what it needs.
file(GLOB mlir_archives ${LLVM_LIBRARY_DIR}/libMLIR*.a)
file(GLOB llvm_archives ${LLVM_LIBRARY_DIR}/libLLVM*.a)
list(FILTER mlir_archives EXCLUDE REGEX "CAPI|Test")
list(FILTER llvm_archives EXCLUDE REGEX "TableGen|Exegesis|Fuzzer")
find_package(ZLIB REQUIRED)
# Static if it can be: a portable wheel may rely on libz, but not on libzstd.
find_library(FUSEC_ZSTD NAMES libzstd.a zstd REQUIRED)
add_library(fusec_mlir_archives INTERFACE)
target_link_libraries(fusec_mlir_archives INTERFACE
  -Wl,--start-group ${mlir_archives} ${llvm_archives} -Wl,--end-group
  -Wl,--as-needed ZLIB::ZLIB ${FUSEC_ZSTD} ${CMAKE_DL_LIBS})

add_library(fusec_pch OBJECT ${CMAKE_CURRENT_LIST_DIR}/Precompiled.cpp)
target_precompile_headers(fusec_pch PRIVATE <cmake/Precompiled.h>)
add_dependencies(fusec_pch fusec_generated)
# It names this clone's files, so it must not come from ccache. For its users ccache hashes the
# .sum file instead, and the headers in it, which Clang lists as their dependencies.
set_target_properties(fusec_pch PROPERTIES CXX_COMPILER_LAUNCHER "")
file(CONFIGURE OUTPUT CMakeFiles/fusec_pch.dir/cmake_pch.hxx.pch.sum CONTENT "Precompiled.h")

# Gives a target the precompiled MLIR headers and the generated dialect headers.
function(fusec_use_mlir target)
  target_precompile_headers(${target} REUSE_FROM fusec_pch)
  add_dependencies(${target} fusec_generated)
endfunction()

# An object library of every source file below the current folder, but those that match EXCLUDE.
function(fusec_add_objects target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" EXCLUDE "")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  if(arg_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX ${arg_EXCLUDE})
  endif()
  add_library(${target} OBJECT ${sources})
endfunction()

# Links the whole compiler into a program or a shared library.
function(fusec_link_compiler target)
  target_link_libraries(${target} PRIVATE
    fusec_compiler fusec_passes fusec_dialects fusec_runtime fusec_runtime_api fusec_mlir_archives)
endfunction()
