"""What the variables of a formula evaluate to, with R's meaning."""
