"""A small multi-tenant assistant that records each question with ragtrace's SDK."""
