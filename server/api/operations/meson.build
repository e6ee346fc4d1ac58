api_sources += files('descriptors.c', 'health.c', 'metrics.c', 'reflection.c')
api_deps += [health_proto_dep, reflection_proto_dep]
