"""The table of derivatives. Each module is imported on first use, and declares its entries."""
