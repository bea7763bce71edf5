"""The running service.

The path of a request: receiver, `RequestRouter`, `AdmissionController`, `TracesPipeline` or `ForwardingPipeline`,
`ExportQueue`, then for each exporter `QueueConsumer` and `RetrySender`.
"""
