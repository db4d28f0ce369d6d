"""The source of the dashboards and the alerting rules. `make dashboards` writes them out."""
