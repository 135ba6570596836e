"""What is known of a policy before it is deployed: from a simulator beside a baseline, or from logs."""
