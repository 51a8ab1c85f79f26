# cmake -B build -Dopwright_DIR="$(opwright cmake-dir)" && cmake --build build && build/add_images
cmake_minimum_required(VERSION 3.18)
project(add_images LANGUAGES CXX)

find_package(opwright REQUIRED)
opwright_add_library(vision ../opencv_ops.py)

add_executable(add_images main.cpp)
target_link_libraries(add_images PRIVATE vision)
