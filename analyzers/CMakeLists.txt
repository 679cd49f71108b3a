# Each folder is a module that uses only those before it, and sees only their headers.
foreach(folder base model process cross_rank measure numerics correctness endings memory network machine replay diagnosis diff compare live)
  add_subdirectory(${folder})
endforeach()

add_library(ampscope_analyzers INTERFACE)
target_link_libraries(ampscope_analyzers INTERFACE analyzers_compare analyzers_live)
