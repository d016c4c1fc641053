cmake_minimum_required(VERSION 3.16)
project(consumer C CXX)

find_package(truesum 0.1 REQUIRED)

add_executable(reduce reduce.c)
target_link_libraries(reduce truesum::truesum)

add_executable(add add.cc)
target_link_libraries(add truesum::atomic_add)

add_executable(sort sort.cc)
target_link_libraries(sort truesum::ops truesum::ordering)
