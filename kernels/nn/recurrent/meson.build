kernel_sources += files('recur.c')
vector_sources += files('gates_vector.c')
