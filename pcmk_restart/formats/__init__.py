"""XML and YAML to frozen values. Version differences end here."""
