# Cross-compiles for Apple's processors with Zig, which brings Clang, libc++ and macOS's C headers.
# `./dev test-macos` puts the three commands into the folder that it names.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
set(CMAKE_CXX_COMPILER "$ENV{ZIG_COMMANDS}/c++")
set(CMAKE_AR "$ENV{ZIG_COMMANDS}/ar" CACHE FILEPATH "")
set(CMAKE_RANLIB "$ENV{ZIG_COMMANDS}/ranlib" CACHE FILEPATH "")
set(CMAKE_INSTALL_NAME_TOOL false CACHE FILEPATH "Only an installation needs it")
