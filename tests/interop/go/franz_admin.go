package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
)

func (f franz) administer(req request) (any, error) {
	client, err := f.connect(req)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	admin, ctx := kadm.NewClient(client), context.Background()

	switch req.Op {
	case "create_topic":
		_, err := admin.CreateTopic(ctx, req.Partitions, 1, req.Settings, req.Topic)
		return nil, err
	case "list_topics":
		topics, err := admin.ListTopics(ctx)
		return append([]string{}, topics.Names()...), err
	case "count_partitions":
		topics, err := admin.ListTopics(ctx, req.Topic)
		return len(topics[req.Topic].Partitions), errors.Join(err, topics.Error())
	case "add_partitions":
		added, err := admin.UpdatePartitions(ctx, int(req.Partitions), req.Topic)
		return nil, errors.Join(err, added.Error())
	case "describe_settings":
		all, err := admin.DescribeTopicConfigs(ctx, req.Topic)
		topic, missing := all.On(req.Topic, nil)
		settings := map[string]*string{}
		for _, it := range topic.Configs {
			settings[it.Key] = it.Value
		}
		return settings, errors.Join(err, missing, topic.Err)
	case "alter_settings":
		var changes []kadm.AlterConfig
		for name, value := range req.Settings {
			changes = append(changes, kadm.AlterConfig{Name: name, Value: value})
		}
		all, err := admin.AlterTopicConfigs(ctx, changes, req.Topic)
		topic, missing := all.On(req.Topic, nil)
		return nil, errors.Join(err, missing, topic.Err)
	case "offset_at":
		offsets, err := admin.ListOffsetsAfterMilli(ctx, req.Time, req.Topic)
		return offsets[req.Topic][0].Offset, errors.Join(err, offsets.Error())
	case "delete_records":
		var before kadm.Offsets
		before.Add(kadm.Offset{Topic: req.Topic, At: req.Offset})
		deleted, err := admin.DeleteRecords(ctx, before)
		return nil, errors.Join(err, deleted.Error())
	case "delete_topic":
		_, err := admin.DeleteTopic(ctx, req.Topic)
		return nil, err
	case "list_groups":
		groups, err := admin.ListGroups(ctx)
		return append([]string{}, groups.Groups()...), err
	case "describe_group":
		return f.describeGroup(ctx, admin, req)
	case "group_offsets":
		fetched, err := admin.FetchOffsets(ctx, req.Group)
		offsets := map[int32]int64{}
		fetched.Each(func(it kadm.OffsetResponse) { offsets[it.Partition] = it.At })
		return offsets, errors.Join(err, fetched.Error())
	case "delete_group":
		_, err := admin.DeleteGroup(ctx, req.Group)
		return nil, err
	}
	return nil, fmt.Errorf("unknown op %q", req.Op)
}

// describeGroup must pick the call for the group's protocol, which only a listing tells.
func (franz) describeGroup(ctx context.Context, admin *kadm.Client, req request) (any, error) {
	held := map[string][]int32{}
	modern, err := admin.ListGroupsByType(ctx, []string{"consumer"})
	if err != nil {
		return nil, err
	}
	if _, isModern := modern[req.Group]; isModern {
		groups, err := admin.DescribeConsumerGroups(ctx, req.Group)
		for _, it := range groups[req.Group].Members {
			for _, topic := range it.Assignment.Sorted() {
				held[it.ClientID] = topic.Partitions
			}
		}
		return held, errors.Join(err, groups.Error())
	}
	groups, err := admin.DescribeGroups(ctx, req.Group)
	for _, it := range groups[req.Group].Members {
		if assignment, ok := it.Assigned.AsConsumer(); ok {
			held[it.ClientID] = assignment.Topics[0].Partitions
		}
	}
	return held, errors.Join(err, groups.Error())
}
