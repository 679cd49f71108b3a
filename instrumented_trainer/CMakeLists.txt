# What needs no PyTorch: options, launching, faults, data files, the loss scale's policy and spikes.
ampscope_module(trainer_setup
  SOURCES setup/faults.cpp setup/launcher.cpp setup/options.cpp setup/placement.cpp setup/settings.cpp
          setup/stopping.cpp training/loss_watch.cpp workload/corpus.cpp workload/image_folder.cpp
          workload/images.cpp workload/jpeg.cpp workload/mnist_files.cpp
  PRIVATE CLI11::CLI11 JPEG::JPEG)

include(${PROJECT_SOURCE_DIR}/cmake/LibTorch.cmake)
if(NOT TARGET libtorch)
  message(NOTICE "ampscope: ${AMPSCOPE_PYTHON} has no PyTorch, so the trainer is left out. "
                 "`make` installs one, or pass -DAMPSCOPE_PYTHON=PYTHON.")
  return()
endif()

# Each file that includes PyTorch takes seconds to compile and to lint, so they are few.
add_executable(ampscope-trainer
  main.cpp distributed/cluster.cpp reduction/ddp.cpp reduction/strategies.cpp training/bad_batches.cpp
  training/comm_tests.cpp training/trainer.cpp workload/models.cpp)
target_link_libraries(ampscope-trainer PRIVATE trainer_setup libtorch ampscope_annotations Threads::Threads)
# The time of a step is spent inside LibTorch.
target_compile_options(ampscope-trainer PRIVATE -O1)
add_dependencies(ampscope_programs ampscope-trainer)

if(TARGET libtorch_nccl)
  # Apart from the rest, so that it sees the headers of PyTorch's CUDA version and not those of NVTX's.
  add_library(trainer_nccl OBJECT distributed/nccl.cpp)
  target_link_libraries(trainer_nccl PRIVATE trainer_setup libtorch libtorch_nccl)
  target_compile_options(trainer_nccl PRIVATE -O0)
  target_link_libraries(ampscope-trainer PRIVATE trainer_nccl)
  target_compile_definitions(ampscope-trainer PRIVATE AMPSCOPE_NCCL)
endif()
