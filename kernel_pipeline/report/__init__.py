"""Every sentence, table and chart about a record. Nothing here reads the workspace itself."""
