cmake_minimum_required(VERSION 3.16)
project(consumer LANGUAGES CXX)

find_package(ampscope 0.1 REQUIRED)
add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE ampscope::annotations)
