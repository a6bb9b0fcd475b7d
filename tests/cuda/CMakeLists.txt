# The CUDA kernels on the host. This needs no CUDA toolkit.

# On a device, a misaligned access is a fault, and an index that overflows reads the wrong element.
set(sanitizers -fsanitize=address,alignment,bounds,float-cast-overflow,shift,signed-integer-overflow
               -fsanitize-undefined-trap-on-error)

voxlane_cuda_module(voxlane_emulator cc emulator/runtime.cc)
target_include_directories(voxlane_emulator PRIVATE .)
target_compile_options(voxlane_emulator PRIVATE ${sanitizers} -O0 -UNDEBUG -ffp-contract=off
                       "SHELL:-include emulator/runtime.h")
target_link_options(voxlane_emulator PRIVATE ${sanitizers})
voxlane_warnings(voxlane_emulator)

add_executable(voxlane_cuda_tests)
voxlane_test_sources(voxlane_cuda_tests *.cc)
add_dependencies(voxlane_cuda_tests voxlane_emulator)
target_include_directories(voxlane_cuda_tests PRIVATE .)
target_compile_definitions(voxlane_cuda_tests PRIVATE
                           VOXLANE_EMULATOR="$<TARGET_FILE:voxlane_emulator>")
target_link_libraries(voxlane_cuda_tests PRIVATE voxlane_testing)
target_link_options(voxlane_cuda_tests PRIVATE ${sanitizers})
voxlane_warnings(voxlane_cuda_tests)
