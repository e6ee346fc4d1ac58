kernel_sources += files('group_norm.c', 'normalise.c')
vector_sources += files('normalise_vector.c')
