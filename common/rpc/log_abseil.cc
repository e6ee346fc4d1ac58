/* Diverting the log of a gRPC that writes to Abseil's. */
#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <absl/log/log_sink_registry.h>

#include <string>

#include "common/rpc/log.h"

static grun_grpc_logger *chosen;

struct forwarder final : absl::LogSink {
    void Send(const absl::LogEntry &line) override
    {
        chosen(line.log_severity() >= absl::LogSeverity::kError,
               std::string(line.text_message()).c_str());
    }
};

void grun_grpc_log_to(grun_grpc_logger *logger)
{
    chosen = logger;
    /* Never freed, since gRPC's threads may outlive main(). */
    static absl::LogSink *sink;
    if (sink)
        return;
    absl::InitializeLog();
    absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfinity);
    absl::SetMinLogLevel(absl::LogSeverityAtLeast::kError);
    absl::AddLogSink(sink = new forwarder);
}

void grun_grpc_log_nothing(void)
{
    absl::SetMinLogLevel(absl::LogSeverityAtLeast::kInfinity);
}
