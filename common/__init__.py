"""What plugins build on: records, the ledger, the plugin contract and the API client."""
