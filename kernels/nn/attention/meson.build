kernel_sources += files('attention.c', 'rotary.c')
vector_sources += files('attention_vector.c', 'rotary_vector.c')
