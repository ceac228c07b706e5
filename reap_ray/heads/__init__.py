"""From support features to scores for the queries."""
