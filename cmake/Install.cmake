# What `cmake --install` gives to other builds. No installed file holds the prefix, so the tree may
# be moved.
include(CMakePackageConfigHelpers)

# Installs a library of the C API as fusec::NAME, which is its name in this build too.
function(fusec_install_library target name)
  add_library(fusec::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  target_include_directories(${target} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
  # Threads::Threads is empty where the C library that CMake finds has threads built in, and then a
  # sysroot or a static link may still need the flag.
  target_compile_options(${target} INTERFACE $<INSTALL_INTERFACE:$<$<COMPILE_LANGUAGE:C,CXX>:-pthread>>)
  target_link_options(${target} INTERFACE $<HOST_LINK:-pthread>)
  install(TARGETS ${target} EXPORT fusecTargets LIBRARY DESTINATION lib ARCHIVE DESTINATION lib)
endfunction()

function(fusec_install_pkg_config name description libraries)
  file(CONFIGURE OUTPUT ${name}.pc @ONLY CONTENT [[
prefix=${pcfiledir}/../..

Name: @name@
Description: @description@
Version: @PROJECT_VERSION@
Cflags: -I${prefix}/include -pthread
Libs: -L${prefix}/lib @libraries@ -pthread
]])
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name}.pc DESTINATION lib/pkgconfig)
endfunction()

install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/fusec DESTINATION include)
install(EXPORT fusecTargets NAMESPACE fusec:: DESTINATION lib/cmake/fusec)
write_basic_package_version_file(fusecConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/fusecConfig.cmake
  ${PROJECT_BINARY_DIR}/fusecConfigVersion.cmake DESTINATION lib/cmake/fusec)
