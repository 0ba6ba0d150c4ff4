"""CapacityScheduling: ElasticQuota admission, reclaim and status."""
