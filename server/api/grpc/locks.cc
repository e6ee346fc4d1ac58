#include "server/api/grpc/locks.h"

#include <absl/synchronization/mutex.h>

void grun_locks_skip_checks(void)
{
    absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
}
