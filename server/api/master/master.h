/* tensorflow.MasterService, which `tf.compat.v1.Session("grpc://host:port")` calls. */
#pragma once

#include "server/api/grpc/service.h"

typedef struct grun_master grun_master;

/* The runtime is borrowed until the master is freed. */
GRUN_MUST_CHECK grun_status grun_master_new(grun_runtime *runtime, grun_master **out,
                                            grun_error *err);
void grun_master_free(grun_master *master);
GRUN_DEFINE_AUTO(grun_master, grun_master_free)

grun_service grun_master_service(grun_master *master);
