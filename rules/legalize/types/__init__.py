"""Element types that break ONNX's rules, differ from what the file declares, or have no kernel."""
