file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_library(voxlane STATIC ${sources})
add_library(voxlane::voxlane ALIAS voxlane)

target_include_directories(voxlane PUBLIC "${PROJECT_SOURCE_DIR}/include" PRIVATE .)
target_link_libraries(voxlane PRIVATE hwy::hwy Threads::Threads)
target_compile_features(voxlane PUBLIC cxx_std_20)
# Fused multiply-adds only where the code asks for them, so that each path rounds alike. Without
# Highway's debug assertions, nothing of it is linked.
target_compile_options(voxlane PRIVATE -ffp-contract=off -fno-math-errno)
target_compile_definitions(voxlane PRIVATE HWY_IS_DEBUG_BUILD=0
                           $<$<NOT:$<BOOL:${VOXLANE_AVX512}>>:VOXLANE_WITHOUT_AVX512>)
# The kernels are vectorised by hand, and -O3 would only multiply their code and build time.
target_compile_options(voxlane PRIVATE $<$<CONFIG:Release>:-O2>)
voxlane_warnings(voxlane)
