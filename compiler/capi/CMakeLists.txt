add_library(libfusec SHARED ../support/NoDestructors.cpp)
target_link_options(libfusec PRIVATE LINKER:--wrap=__cxa_atexit)
fusec_link_compiler(libfusec)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
target_link_options(libfusec PRIVATE "LINKER:--version-script=${exports}")
# Part of every key in the disk cache.
target_link_options(libfusec PRIVATE LINKER:--build-id=sha1)
set_target_properties(libfusec PROPERTIES OUTPUT_NAME fusec LINK_DEPENDS ${exports})
set_target_properties(libfusec PROPERTIES INTERFACE_LINK_LIBRARIES "")
# It links shared artifacts with the archive that lies beside it.
add_dependencies(libfusec libfusec_runtime)

fusec_install_library(libfusec fusec)
fusec_install_pkg_config(fusec "${PROJECT_DESCRIPTION}" -lfusec)
