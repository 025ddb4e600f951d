# The Halide back end, which libfusec loads on demand. Without Halide it is left out.
# Halide's CMake package would overwrite our LLVM_* variables, so its files are found by name.
set(FUSEC_HALIDE_DIR ${PROJECT_BINARY_DIR}/halide CACHE PATH "The `halide` folder of Halide's wheel")
if(SKBUILD)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  execute_process(COMMAND ${Python_EXECUTABLE} -c
    "import importlib.util as u; print(u.find_spec('halide').submodule_search_locations[0])"
    OUTPUT_VARIABLE FUSEC_HALIDE_DIR OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
# A glob, so that installing Halide later configures again.
file(GLOB halide_library CONFIGURE_DEPENDS ${FUSEC_HALIDE_DIR}/lib*/libHalide.so)
if(NOT halide_library)
  message(STATUS "No Halide in ${FUSEC_HALIDE_DIR}: stencil kernels and OpenCL are left out")
  return()
endif()

add_library(fusec-halide MODULE Cpu.cpp Entry.cpp Functions.cpp LoadedHalide.cpp OpenCl.cpp
  ${PROJECT_SOURCE_DIR}/compiler/support/NoDestructors.cpp)
target_link_options(fusec-halide PRIVATE LINKER:--wrap=__cxa_atexit LINKER:-z,initfirst)
target_include_directories(fusec-halide SYSTEM PRIVATE ${FUSEC_HALIDE_DIR}/include)
target_link_libraries(fusec-halide PRIVATE ${halide_library})
# Part of the keys in the disk cache.
target_link_options(fusec-halide PRIVATE LINKER:--build-id=sha1)
# Halide is looked for beside an installed `fusec` package, and then where it is now.
cmake_path(GET halide_library PARENT_PATH halide_folder)
set_target_properties(fusec-halide PROPERTIES
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/../../halide/lib64")
if(NOT SKBUILD)
  set_property(TARGET fusec-halide APPEND PROPERTY INSTALL_RPATH ${halide_folder})
endif()
add_dependencies(libfusec fusec-halide)

install(TARGETS fusec-halide LIBRARY DESTINATION lib)
