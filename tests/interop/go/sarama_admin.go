package main

import (
	"fmt"
	"maps"
	"slices"

	"github.com/IBM/sarama"
)

func (s saramaAt) administer(req request) (any, error) {
	client, err := sarama.NewClient([]string{req.Broker}, s.config(req))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	admin, err := sarama.NewClusterAdminFromClient(client)
	if err != nil {
		return nil, err
	}

	switch req.Op {
	case "create_topic":
		detail := sarama.TopicDetail{NumPartitions: req.Partitions, ReplicationFactor: 1}
		detail.ConfigEntries = req.Settings
		return nil, admin.CreateTopic(req.Topic, &detail, false)
	case "list_topics":
		topics, err := admin.ListTopics()
		return slices.AppendSeq([]string{}, maps.Keys(topics)), err
	case "count_partitions":
		topics, err := admin.DescribeTopics([]string{req.Topic})
		if err != nil {
			return nil, err
		}
		return len(topics[0].Partitions), nil
	case "add_partitions":
		return nil, admin.CreatePartitions(req.Topic, req.Partitions, nil, false)
	case "describe_settings":
		entries, err := admin.DescribeConfig(sarama.ConfigResource{Type: sarama.TopicResource, Name: req.Topic})
		settings := map[string]string{}
		for _, it := range entries {
			settings[it.Name] = it.Value
		}
		return settings, err
	case "alter_settings":
		return nil, s.alterSettings(admin, req)
	case "offset_at":
		return client.GetOffset(req.Topic, 0, req.Time)
	case "delete_records":
		return nil, admin.DeleteRecords(req.Topic, map[int32]int64{0: req.Offset})
	case "delete_topic":
		return nil, admin.DeleteTopic(req.Topic)
	case "list_groups":
		groups, err := admin.ListConsumerGroups()
		return slices.AppendSeq([]string{}, maps.Keys(groups)), err
	case "describe_group":
		return s.describeGroup(admin, req)
	case "group_offsets":
		fetched, err := admin.ListConsumerGroupOffsets(req.Group, nil)
		if err != nil {
			return nil, err
		}
		offsets := map[int32]int64{}
		for partition, it := range fetched.Blocks[req.Topic] {
			offsets[partition] = it.Offset
		}
		return offsets, nil
	case "delete_group":
		return nil, admin.DeleteConsumerGroup(req.Group)
	}
	return nil, fmt.Errorf("unknown op %q", req.Op)
}

func (s saramaAt) alterSettings(admin sarama.ClusterAdmin, req request) error {
	if !s.version.IsAtLeast(sarama.V2_3_0_0) {
		return admin.AlterConfig(sarama.TopicResource, req.Topic, req.Settings, false)
	}
	changes := map[string]sarama.IncrementalAlterConfigsEntry{}
	for name, value := range req.Settings {
		changes[name] = sarama.IncrementalAlterConfigsEntry{Value: value}
	}
	return admin.IncrementalAlterConfig(sarama.TopicResource, req.Topic, changes, false)
}

func (saramaAt) describeGroup(admin sarama.ClusterAdmin, req request) (any, error) {
	groups, err := admin.DescribeConsumerGroups([]string{req.Group})
	if err != nil {
		return nil, err
	}
	if groups[0].Err != sarama.ErrNoError {
		return nil, groups[0].Err
	}
	held := map[string][]int32{}
	for _, it := range groups[0].Members {
		assignment, err := it.GetMemberAssignment()
		if err != nil {
			return nil, err
		}
		for _, partitions := range assignment.Topics {
			held[it.ClientId] = partitions
		}
	}
	return held, nil
}
