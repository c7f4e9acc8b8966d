// Package brokertest holds only tests. They run the worker against a broker of Apache Kafka that they start
// from the jars at PACELINE_TEST_KAFKA_JARS. The slow ones, and those on three brokers, are in bench/campaign.
package brokertest
