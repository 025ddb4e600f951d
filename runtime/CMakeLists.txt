file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
file(GLOB api_sources CONFIGURE_DEPENDS capi/*.cpp)
list(REMOVE_ITEM sources ${api_sources})
add_library(fusec_runtime OBJECT ${sources})
# It is headers alone, so a cross build may use this machine's package.
find_path(FUSEC_PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED CMAKE_FIND_ROOT_PATH_BOTH)
target_include_directories(fusec_runtime SYSTEM PRIVATE ${FUSEC_PROTOZERO_INCLUDE_DIR})

# Apart, since the `fusec` command uses the runtime's tensors but takes the C API from libfusec.so.
add_library(fusec_runtime_api OBJECT ${api_sources})
target_compile_definitions(fusec_runtime_api PRIVATE FUSEC_VERSION="${PROJECT_VERSION}")

add_library(libfusec_runtime STATIC
  $<TARGET_OBJECTS:fusec_runtime> $<TARGET_OBJECTS:fusec_runtime_api>)
# The C++ library is named for the sake of C programs.
set_target_properties(libfusec_runtime PROPERTIES
  OUTPUT_NAME fusec_runtime INTERFACE_LINK_LIBRARIES "stdc++;m;${CMAKE_DL_LIBS}")
fusec_install_library(libfusec_runtime runtime)
fusec_install_pkg_config(fusec-runtime "Runs models that fusec has compiled"
  "-lfusec_runtime -lstdc++ -lm -ldl")
