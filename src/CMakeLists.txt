add_library(voxlane STATIC)
add_library(voxlane::voxlane ALIAS voxlane)

file(GLOB folders CONFIGURE_DEPENDS *)
foreach(folder ${folders})
  cmake_path(GET folder FILENAME name)
  file(GLOB plans CONFIGURE_DEPENDS "${folder}/*.cc")
  file(GLOB kernels CONFIGURE_DEPENDS "${folder}/cpu/*.cc")
  if(name STREQUAL simd)
    set(kernels ${plans})
  elseif(plans)
    voxlane_join(voxlane ${name}.cc ${plans})
  endif()
  # For each further instruction set a kernel's file includes itself, so it must stand alone.
  if(kernels AND VOXLANE_UNITY AND CMAKE_CXX_FLAGS MATCHES HWY_COMPILE_ONLY_STATIC)
    voxlane_join(voxlane ${name}_kernels.cc ${kernels})
  else()
    target_sources(voxlane PRIVATE ${kernels})
  endif()
endforeach()

target_include_directories(voxlane PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>"
                           PRIVATE .)
target_link_libraries(voxlane PRIVATE $<BUILD_INTERFACE:hwy::hwy> Threads::Threads)
target_compile_features(voxlane PUBLIC cxx_std_20)
# Fused multiply-adds only where the code asks for them, so that each path rounds alike. Without
# Highway's debug assertions, nothing of it is linked.
target_compile_options(voxlane PRIVATE -ffp-contract=off -fno-math-errno)
target_compile_definitions(voxlane PRIVATE HWY_IS_DEBUG_BUILD=0
                           $<$<NOT:$<BOOL:${VOXLANE_AVX512}>>:VOXLANE_WITHOUT_AVX512>)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # Turns off Highway's own dispatch, for which GCC builds its vectors with the AES extension, and
  # then refuses to construct them in a struct. NEON is the only target here.
  target_compile_definitions(voxlane PRIVATE TOOLCHAIN_MISS_SYS_AUXV_H)
endif()
# The kernels are vectorised by hand, and -O3 would only multiply their code and build time.
target_compile_options(voxlane PRIVATE $<$<CONFIG:Release>:-O2>)
voxlane_warnings(voxlane)
set_source_files_properties("${joined_folder}/c_api.cc" PROPERTIES
                            COMPILE_DEFINITIONS VOXLANE_VERSION="${PROJECT_VERSION}")

# The C compiler does not link the C++ runtime by itself.
set(runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(FILTER runtime INCLUDE REGEX "^(stdc\\+\\+|c\\+\\+|m)$")
list(REMOVE_DUPLICATES runtime)
set_target_properties(voxlane PROPERTIES CXX_RUNTIME "${runtime}")
list(TRANSFORM runtime REPLACE ".+" "$<$<LINK_LANGUAGE:C>:\\0>")
target_link_libraries(voxlane INTERFACE ${runtime})

# The same objects once more, with only the public names exported. Until 1.0, a minor release may
# break the C++ ABI, so the soname counts those too.
add_library(voxlane_shared SHARED $<TARGET_OBJECTS:voxlane>)
add_library(voxlane::shared ALIAS voxlane_shared)
target_link_libraries(voxlane_shared PRIVATE $<BUILD_INTERFACE:voxlane>)
target_include_directories(voxlane_shared INTERFACE
                           "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
target_compile_features(voxlane_shared INTERFACE cxx_std_20)
set(exports "${PROJECT_SOURCE_DIR}/cmake/exports.map")
set_target_properties(voxlane_shared PROPERTIES
  OUTPUT_NAME voxlane EXPORT_NAME shared LINKER_LANGUAGE CXX LINK_DEPENDS "${exports}"
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
# Apple's linker reads no version script, so there the library exports all its names.
if(NOT APPLE)
  # It stays loaded after `dlclose`, since its sleeping threads run its code.
  target_link_options(voxlane_shared PRIVATE "LINKER:--version-script=${exports}"
                      LINKER:--as-needed LINKER:-z,nodelete)

  # The C ABI does not break, so C programs that were linked to 0.1 still find it by that soname.
  add_library(voxlane_c_0_1 SHARED $<TARGET_OBJECTS:voxlane>)
  target_link_libraries(voxlane_c_0_1 PRIVATE voxlane)
  set_target_properties(voxlane_c_0_1 PROPERTIES
    OUTPUT_NAME voxlane SUFFIX .so.0.1 LINKER_LANGUAGE CXX)
  target_link_options(voxlane_c_0_1 PRIVATE LINKER:--as-needed LINKER:-z,nodelete
                      "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports_c.map")
endif()
