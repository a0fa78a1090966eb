"""Certificates, tokens and proxies, against brokers that each test module sets up."""
