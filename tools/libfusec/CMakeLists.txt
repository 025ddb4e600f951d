add_library(libfusec SHARED)
fusec_link_compiler(libfusec)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
target_link_options(libfusec PRIVATE "LINKER:--version-script=${exports}")
# Part of every key in the disk cache.
target_link_options(libfusec PRIVATE LINKER:--build-id=sha1)
target_include_directories(libfusec INTERFACE ${PROJECT_SOURCE_DIR}/include)
set_target_properties(libfusec PROPERTIES OUTPUT_NAME fusec LINK_DEPENDS ${exports})

install(TARGETS libfusec LIBRARY DESTINATION lib)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/fusec DESTINATION include)
