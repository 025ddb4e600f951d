# Defaults that must be chosen before project(). Clang with a precompiled header builds a file that
# uses MLIR in 2 s, where g++ takes a minute.
# Under pip, scikit-build-core sets CXX to the compiler that Python was built with.
if(NOT DEFINED CMAKE_CXX_COMPILER
   AND (NOT DEFINED ENV{CXX} OR (SKBUILD AND "$ENV{CXX}" MATCHES "^([^ /]*-)?[gc]\\+\\+( |$)")))
  find_program(FUSEC_CLANG clang-22)
  find_program(FUSEC_CLANGXX clang++-22)
  if(FUSEC_CLANG AND FUSEC_CLANGXX)
    set(CMAKE_C_COMPILER ${FUSEC_CLANG})
    set(CMAKE_CXX_COMPILER ${FUSEC_CLANGXX})
  endif()
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
