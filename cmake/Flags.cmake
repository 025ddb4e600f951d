# Flags for every target. All are the same, because all share one precompiled header.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
add_compile_options(-Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers -fPIC -pthread
                    -ffunction-sections -fdata-sections -fvisibility=hidden
                    # The interpreter and the constant folder promise unfused IEEE arithmetic.
                    -ffp-contract=off)
add_link_options(-pthread -Wl,--gc-sections)
if(FUSEC_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -fno-omit-frame-pointer")
  add_compile_options(-fsanitize=${FUSEC_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${FUSEC_SANITIZE})
  if(FUSEC_SANITIZE MATCHES "fuzzer")
    add_compile_options(-fsanitize-coverage-allowlist=${PROJECT_SOURCE_DIR}/test/sanitize/covered.txt)
  endif()
else()
  # A library leaves a sanitizer's functions to the program.
  add_link_options(-Wl,-z,defs)
endif()
include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})

if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  # With a timestamp in it, a rebuilt header would miss in ccache.
  add_compile_options("SHELL:-Xclang -fno-pch-timestamp")
  find_program(FUSEC_LLD ld.lld-22)
  if(FUSEC_LLD)
    add_link_options(--ld-path=${FUSEC_LLD})
  endif()
endif()

# Clones in different folders share cached objects: paths are made relative, and the precompiled
# header, which holds absolute ones, is stood in for by the headers that it was made from.
find_program(FUSEC_CCACHE ccache)
if(FUSEC_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  set(CMAKE_CXX_COMPILER_LAUNCHER env
      CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_DEPEND=1 CCACHE_PCH_EXTSUM=1
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
      ${FUSEC_CCACHE})
  # CMake would also pass the header's source, by a path that ccache leaves absolute.
  set(CMAKE_CXX_COMPILE_OPTIONS_USE_PCH -Xclang -include-pch -Xclang <PCH_FILE>)
endif()
