fusec_add_objects(fusec_compiler)
fusec_use_mlir(fusec_compiler)

# The text that each artifact's header holds, as a string literal.
set(types ${PROJECT_SOURCE_DIR}/include/fusec/types.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${types})
file(READ ${types} text)
file(CONFIGURE OUTPUT TypesHeader.inc CONTENT "R\"types(@text@)types\"" @ONLY)
