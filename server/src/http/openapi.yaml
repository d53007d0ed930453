openapi: 3.1.0
info:
  title: Tidelog
  version: "1"
  description: |
    Administer a Tidelog broker, and produce and consume, with JSON. Times are milliseconds since 1970.
    Later versions add fields and error codes, and remove none. A request with an unknown field is refused.
    A request with the header `Tidelog-Expected-User` gets 401 unless the caller is the user that it names.
  license: { name: Apache-2.0, identifier: Apache-2.0 }
servers:
  - url: http://127.0.0.1:7480
security: [{}, { password: [] }, { token: [] }, { session: [] }]

paths:
  /healthz:
    get:
      operationId: health
      summary: Whether the process answers
      security: []
      responses:
        "200": { description: It does. }
  /readyz:
    get:
      operationId: readiness
      summary: Whether the broker takes requests
      security: []
      responses:
        "200": { description: It does. }
        "503": { description: "It is stopping, or one of its own logs is out of service, or it is a node that is cut off or still catching up after its start." }
  /metrics:
    get:
      operationId: metrics
      summary: Metrics for Prometheus, with those of the topics and groups that the caller may see
      responses:
        "200": { description: The metrics. }
        default: { $ref: "#/components/responses/Error" }
  /v1/openapi.yaml:
    get:
      operationId: openapi
      summary: This file
      security: []
      responses:
        "200": { description: The file. }

  /v1/session:
    get:
      operationId: whoAmI
      summary: Who the caller is
      responses:
        "200": { $ref: "#/components/responses/Session" }
        default: { $ref: "#/components/responses/Error" }
    post:
      operationId: logIn
      summary: Exchange a password for a cookie, which lasts 12 hours or until the broker restarts
      security: []
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [user, password]
              properties: { user: { type: string }, password: { type: string } }
      responses:
        "200": { $ref: "#/components/responses/Session" }
        default: { $ref: "#/components/responses/Error" }
    delete:
      operationId: logOut
      summary: End the cookie's session
      security: []
      responses:
        "200": { $ref: "#/components/responses/Done" }
        default: { $ref: "#/components/responses/Error" }

  /v1/status:
    get:
      operationId: status
      summary: How the broker is doing
      responses:
        "200":
          description: It counts only the topics and groups that the caller may see.
          content: { application/json: { schema: { $ref: "#/components/schemas/Status" } } }
        default: { $ref: "#/components/responses/Error" }
  /v1/cluster:
    get:
      operationId: describeCluster
      summary: The cluster's nodes, unhealthy partitions and moves. A broker on its own is a cluster of one node
      responses:
        "200":
          description: The cluster, as the node that answers knows it.
          content: { application/json: { schema: { $ref: "#/components/schemas/Cluster" } } }
        default: { $ref: "#/components/responses/Error" }
  /v1/cluster/nodes/{node}/drain:
    parameters: [{ $ref: "#/components/parameters/Node" }]
    post:
      operationId: drainNode
      summary: Have a node hand over the partitions that it leads, so that it can be stopped
      description: |
        It keeps its copies, except that a partition's only copy moves. It is drained once its `leaders` is 0, and stays
        so over restarts. This gets 400 if the other nodes that are up and not draining are no majority.
      responses:
        "200": { $ref: "#/components/responses/Begun" }
        default: { $ref: "#/components/responses/Error" }
  /v1/cluster/nodes/{node}/resume:
    parameters: [{ $ref: "#/components/parameters/Node" }]
    post:
      operationId: resumeNode
      summary: End a node's drain, or call off its removal
      responses:
        "200": { $ref: "#/components/responses/Begun" }
        default: { $ref: "#/components/responses/Error" }
  /v1/cluster/nodes/{node}:
    parameters: [{ $ref: "#/components/parameters/Node" }]
    delete:
      operationId: removeNode
      summary: Move a node's copies to the others, and then take it out of the cluster for good
      description: |
        It is removed once `nodes` no longer lists it. This gets 400 if the majority would be at risk, if the node is down
        and has the only complete copy of a partition, or if a topic asks for more copies than there would be nodes.
      responses:
        "200": { $ref: "#/components/responses/Begun" }
        default: { $ref: "#/components/responses/Error" }
  /v1/cluster/balance:
    post:
      operationId: balanceCluster
      summary: Even out the nodes' copies and leaders
      description: Only an admin may ask. This gets 400 while a node that should have its share is down or has disk trouble.
      requestBody:
        required: true
        content: { application/json: { schema: { type: object, properties: { dry_run: { type: boolean } } } } }
      responses:
        "200":
          description: The moves that it is expected to take. They have ended once `balancing` is false in `/v1/cluster`.
          content:
            application/json:
              schema:
                type: object
                required: [planned, moves]
                properties:
                  planned: { type: integer, description: "How many, with those that are not listed." }
                  moves: { $ref: "#/components/schemas/PartitionMoves" }
        default: { $ref: "#/components/responses/Error" }
  /v1/history:
    get:
      operationId: history
      summary: The broker's totals every two seconds, for the last hour at most
      parameters:
        - { name: after, in: query, description: Only later samples., schema: { type: integer } }
      responses:
        "200":
          description: |
            Oldest first. Records and bytes count from the broker's start. In a cluster they add up what all the nodes
            have done while this one was watching, so another node's restart does not make them fall.
          content:
            application/json:
              schema:
                type: object
                required: [samples]
                properties:
                  samples:
                    type: array
                    items:
                      allOf:
                        - $ref: "#/components/schemas/Traffic"
                        - type: object
                          required: [time, free_bytes, stored_bytes, connections]
                          properties:
                            time: { type: integer }
                            free_bytes: { type: integer, description: On the fullest node. }
                            stored_bytes: { type: integer, description: "In all copies, measured every ten seconds." }
                            connections: { type: integer, description: To all nodes. }
        default: { $ref: "#/components/responses/Error" }

  /v1/topics:
    get:
      operationId: listTopics
      summary: List the topics, by name
      responses:
        "200":
          description: The topics.
          content:
            application/json:
              schema:
                type: object
                required: [topics]
                properties: { topics: { type: array, items: { $ref: "#/components/schemas/Topic" } } }
        default: { $ref: "#/components/responses/Error" }
    post:
      operationId: createTopic
      summary: Make a topic
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [name]
              properties:
                name: { type: string }
                partitions: { type: integer, minimum: 1 }
                replicas:
                  type: integer
                  minimum: 1
                  description: Copies of each partition. The default is three, or one on each node while there are fewer.
                settings: { $ref: "#/components/schemas/NewSettings" }
                if_not_exists: { type: boolean }
      responses:
        "201":
          description: It was made.
          content: { application/json: { schema: { $ref: "#/components/schemas/Topic" } } }
        "200":
          description: It was there already.
          content: { application/json: { schema: { $ref: "#/components/schemas/Topic" } } }
        default: { $ref: "#/components/responses/Error" }
  /v1/topics/{topic}:
    parameters: [{ $ref: "#/components/parameters/Topic" }]
    get:
      operationId: describeTopic
      summary: A topic's settings, and what each partition holds
      responses:
        "200":
          description: The topic.
          content: { application/json: { schema: { $ref: "#/components/schemas/TopicDescription" } } }
        default: { $ref: "#/components/responses/Error" }
    patch:
      operationId: alterTopic
      summary: Change settings or the number of copies, and add partitions
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                partitions: { type: integer, description: The new total. }
                replicas: { type: integer, minimum: 1, description: The new number of copies of each partition. }
                set: { $ref: "#/components/schemas/NewSettings" }
                unset: { type: array, items: { type: string } }
                dry_run: { type: boolean }
      responses:
        "200":
          description: The topic as it is now, or would be.
          content:
            application/json:
              schema:
                type: object
                required: [settings, partition_count, records_removed, records_compacted, records_unexamined]
                properties:
                  settings: { $ref: "#/components/schemas/Settings" }
                  partition_count: { type: integer }
                  records_removed: { type: integer, description: What its TTL or size cap takes at once. }
                  records_compacted: { type: integer, description: "In a dry run, what compaction would go on to remove." }
                  records_unexamined: { type: integer, description: "In a dry run, the records that this count did not reach." }
        default: { $ref: "#/components/responses/Error" }
    delete:
      operationId: deleteTopic
      summary: Delete a topic, with its records and every bookmark on it
      responses:
        "200": { $ref: "#/components/responses/Done" }
        default: { $ref: "#/components/responses/Error" }
  /v1/topics/{topic}/trim:
    parameters: [{ $ref: "#/components/parameters/Topic" }]
    post:
      operationId: trimTopic
      summary: Delete the records before a position
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [before]
              properties:
                before: { $ref: "#/components/schemas/Position" }
                time: { enum: [event, append], default: append }
                partitions: { $ref: "#/components/schemas/Partitions" }
                dry_run: { type: boolean }
      responses:
        "200":
          description: What went, or would.
          content:
            application/json:
              schema:
                type: object
                required: [partitions]
                properties:
                  partitions:
                    type: array
                    items:
                      type: object
                      required: [partition, old_start_offset, start_offset, records]
                      additionalProperties: { type: integer }
        default: { $ref: "#/components/responses/Error" }
  /v1/topics/{topic}/compact:
    parameters: [{ $ref: "#/components/parameters/Topic" }]
    post:
      operationId: compactTopic
      summary: Compact up to the present end, and answer when that is done
      responses:
        "200":
          description: What that did.
          content:
            application/json:
              schema:
                type: object
                required: [records_before, records_after, bytes_before, bytes_after]
                additionalProperties: { type: integer }
        default: { $ref: "#/components/responses/Error" }

  /v1/topics/{topic}/records:
    parameters: [{ $ref: "#/components/parameters/Topic" }]
    post:
      operationId: produce
      summary: Append records, and answer once they are as durable as the topic promises
      parameters:
        - { name: key, in: query, description: The key of a body that is one value., schema: { type: string } }
        - { name: partition, in: query, description: For the records that name none., schema: { type: integer } }
      requestBody:
        required: true
        content:
          application/json:
            schema:
              anyOf:
                - $ref: "#/components/schemas/NewRecord"
                - { type: array, items: { $ref: "#/components/schemas/NewRecord" } }
                - type: object
                  required: [records]
                  properties: { records: { type: array, items: { $ref: "#/components/schemas/NewRecord" } } }
          application/x-ndjson:
            schema: { type: string, description: A `NewRecord` on each line. }
          "*/*":
            schema: { description: "The body is one record's value. A type that names a batch in another layout gets 415." }
      responses:
        "200":
          description: Where each record went, in the order in which they were given.
          content: { application/json: { schema: { $ref: "#/components/schemas/Produced" } } }
        default: { $ref: "#/components/responses/Error" }
    get:
      operationId: fetch
      summary: Read a page of records, or wait for one
      parameters:
        - $ref: "#/components/parameters/From"
        - $ref: "#/components/parameters/Time"
        - $ref: "#/components/parameters/Partition"
        - $ref: "#/components/parameters/Group"
        - $ref: "#/components/parameters/Cursor"
        - $ref: "#/components/parameters/Uncommitted"
        - $ref: "#/components/parameters/Filter"
        - { name: limit, in: query, schema: { type: integer, minimum: 1, maximum: 10000, default: 100 } }
        - name: max_bytes
          in: query
          description: Of the page's records as JSON. The first comes whatever its size.
          schema: { type: integer, minimum: 1, maximum: 16777216, default: 1048576 }
        - name: wait
          in: query
          description: How long to wait if there is no record, such as `30s`. At most five minutes are waited.
          schema: { type: string, default: 0s }
      responses:
        "200":
          description: The page.
          content: { application/json: { schema: { $ref: "#/components/schemas/Page" } } }
        default: { $ref: "#/components/responses/Error" }
  /v1/topics/{topic}/latest:
    parameters: [{ $ref: "#/components/parameters/Topic" }]
    get:
      operationId: latest
      summary: Look up a key in a compacted topic
      description: A key with no value gives 404 and the code `not_found`.
      parameters:
        - { name: key, in: query, schema: { type: string } }
        - { name: key_base64, in: query, description: In place of `key`., schema: { type: string } }
      responses:
        "200":
          description: The key's latest committed record.
          content: { application/json: { schema: { $ref: "#/components/schemas/Record" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/topics/{topic}/events:
    parameters: [{ $ref: "#/components/parameters/Topic" }]
    get:
      operationId: follow
      summary: Follow a topic as server-sent events
      parameters:
        - $ref: "#/components/parameters/From"
        - $ref: "#/components/parameters/Time"
        - $ref: "#/components/parameters/Partition"
        - $ref: "#/components/parameters/Group"
        - $ref: "#/components/parameters/Cursor"
        - $ref: "#/components/parameters/Uncommitted"
        - $ref: "#/components/parameters/Filter"
        - { name: Last-Event-ID, in: header, description: A cursor. It beats the query., schema: { type: string } }
      responses:
        "200":
          description: |
            Each event's id is the cursor after it. An event without a name holds a `Record`. `position` is the
            first, and holds `{}`. `missed` holds a `Missed`. `outages` holds the `Outages`, if there are any at first
            and whenever they change. `failure` holds an `Error`, and is the last.
          content: { text/event-stream: {} }
        default: { $ref: "#/components/responses/Error" }
  /v1/topics/{topic}/socket:
    parameters: [{ $ref: "#/components/parameters/Topic" }]
    get:
      operationId: connect
      summary: Follow a topic and produce to it over a WebSocket
      parameters:
        - $ref: "#/components/parameters/From"
        - $ref: "#/components/parameters/Time"
        - $ref: "#/components/parameters/Partition"
        - $ref: "#/components/parameters/Group"
        - $ref: "#/components/parameters/Cursor"
        - $ref: "#/components/parameters/Uncommitted"
        - $ref: "#/components/parameters/Filter"
        - { name: read, in: query, description: Whether to send records., schema: { type: boolean, default: true } }
      responses:
        "101":
          description: |
            Messages are JSON objects with a `type`. The broker sends `records`, which is a `Page`; the first comes at
            once. The client may send `{"type": "produce", "records": [...]}`, `{"type": "filter", "filter": "..."}`,
            and with `group` also `{"type": "commit", "cursor": "..."}`. They are answered in order by `produced`,
            `filtered`, `committed` or `error`, with the `id` that the request had.
            An `error` without a request ends the socket.
        default: { $ref: "#/components/responses/Error" }

  /v1/groups:
    get:
      operationId: listGroups
      summary: List the groups, by name
      responses:
        "200":
          description: The groups.
          content:
            application/json:
              schema:
                type: object
                required: [groups]
                properties:
                  groups:
                    type: array
                    items:
                      type: object
                      required: [name, state, members, topics]
                      properties:
                        name: { type: string }
                        state: { $ref: "#/components/schemas/GroupState" }
                        members: { type: integer }
                        topics: { type: array, items: { type: string } }
                        lag:
                          type: [integer, "null"]
                          description: In all its partitions, if `lag` was asked for. Null while one is out of service.
                        lag_ms: { type: [integer, "null"], description: "The worst, likewise." }
        default: { $ref: "#/components/responses/Error" }
      parameters:
        - { name: lag, in: query, description: Whether to work out each group's lag., schema: { type: boolean } }
  /v1/groups/{group}:
    parameters: [{ $ref: "#/components/parameters/GroupName" }]
    get:
      operationId: describeGroup
      summary: A group's members, and how far it is behind
      responses:
        "200":
          description: The group.
          content: { application/json: { schema: { $ref: "#/components/schemas/Group" } } }
        default: { $ref: "#/components/responses/Error" }
    delete:
      operationId: deleteGroup
      summary: Delete a group that has no members, with the topics that hold its stream job's state
      parameters:
        - { name: topic, in: query, description: Only its bookmarks on this topic., schema: { type: string } }
        - { name: dry_run, in: query, description: Only say what would go. Not with `topic`., schema: { type: boolean } }
      responses:
        "200":
          description: What went, or would.
          content:
            application/json:
              schema:
                type: object
                required: [bookmarks, topics]
                properties: { bookmarks: { type: integer }, topics: { type: array, items: { type: string } } }
        default: { $ref: "#/components/responses/Error" }
  /v1/groups/{group}/bookmarks:
    parameters: [{ $ref: "#/components/parameters/GroupName" }]
    get:
      operationId: getBookmarks
      summary: A group's bookmarks. One that does not exist has none
      responses:
        "200":
          description: By topic and partition.
          content:
            application/json:
              schema:
                type: object
                required: [bookmarks]
                properties: { bookmarks: { type: array, items: { $ref: "#/components/schemas/Bookmark" } } }
        default: { $ref: "#/components/responses/Error" }
    post:
      operationId: commit
      summary: Store bookmarks for a group that has no members
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                cursor: { type: string, description: From a page or an event. }
                bookmarks: { type: array, items: { $ref: "#/components/schemas/Bookmark" } }
      responses:
        "200": { $ref: "#/components/responses/Done" }
        default: { $ref: "#/components/responses/Error" }
  /v1/groups/{group}/seek:
    parameters: [{ $ref: "#/components/parameters/GroupName" }]
    post:
      operationId: seek
      summary: Move a group's bookmarks on a topic
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [topic]
              oneOf: [{ required: [to] }, { required: [offsets] }]
              properties:
                topic: { type: string }
                to: { $ref: "#/components/schemas/Position", description: "`+1` is one past the bookmark." }
                time: { enum: [event, append], default: event }
                partitions: { $ref: "#/components/schemas/Partitions" }
                offsets:
                  type: array
                  description: In place of `to`, `time` and `partitions`, such as to store just what a dry run gave.
                  items: { type: object, required: [partition, offset], additionalProperties: { type: integer } }
                dry_run: { type: boolean }
                force: { type: boolean, description: Overrule the group's members. }
      responses:
        "200":
          description: The moves.
          content:
            application/json:
              schema:
                type: object
                required: [moves]
                properties:
                  moves:
                    type: array
                    items:
                      type: object
                      required: [partition, old_offset, new_offset, skipped, repeated]
                      properties:
                        skipped: { type: integer, description: "The unread records that it passes. With no bookmark, from the start." }
                        repeated: { type: integer, description: The records that will be read again. }
                      additionalProperties: { type: [integer, "null"] }
        default: { $ref: "#/components/responses/Error" }

  /v1/transactions:
    get:
      operationId: listTransactions
      summary: List the transactional ids, each with its latest transaction
      responses:
        "200":
          description: By id.
          content:
            application/json:
              schema:
                type: object
                required: [transactions]
                properties: { transactions: { type: array, items: { $ref: "#/components/schemas/Transaction" } } }
        default: { $ref: "#/components/responses/Error" }
  /v1/transactions/{id}:
    parameters: [{ $ref: "#/components/parameters/Id" }]
    get:
      operationId: describeTransaction
      summary: An id's latest transaction, with its partitions
      responses:
        "200": { $ref: "#/components/responses/Transaction" }
        default: { $ref: "#/components/responses/Error" }
  /v1/transactions/{id}/abort:
    parameters: [{ $ref: "#/components/parameters/Id" }]
    post:
      operationId: abortTransaction
      summary: Abort an id's open transaction
      responses:
        "200": { $ref: "#/components/responses/Transaction" }
        default: { $ref: "#/components/responses/Error" }

  /v1/queues:
    get:
      operationId: listQueues
      summary: List the queues, with what each holds
      responses:
        "200":
          description: By name.
          content:
            application/json:
              schema:
                type: object
                required: [queues]
                properties:
                  queues: { type: array, items: { $ref: "#/components/schemas/Queue" } }
        default: { $ref: "#/components/responses/Error" }
    post:
      operationId: createQueue
      summary: Make a queue, and the topic `dlq.NAME` for its dead letters
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/NewQueue" } } }
      responses:
        "201": { $ref: "#/components/responses/Queue" }
        default: { $ref: "#/components/responses/Error" }
  /v1/queues/{queue}:
    parameters: [{ $ref: "#/components/parameters/QueueName" }]
    get:
      operationId: describeQueue
      summary: A queue's settings, and what it holds
      responses:
        "200": { $ref: "#/components/responses/Queue" }
        default: { $ref: "#/components/responses/Error" }
    patch:
      operationId: alterQueue
      summary: Change a queue's settings
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/QueueSettings" } } }
      responses:
        "200": { $ref: "#/components/responses/Queue" }
        default: { $ref: "#/components/responses/Error" }
    delete:
      operationId: deleteQueue
      summary: Delete a queue. Its topic and its dead letters stay
      responses:
        "200": { $ref: "#/components/responses/Done" }
        default: { $ref: "#/components/responses/Error" }
  /v1/queues/{queue}/redrive:
    parameters: [{ $ref: "#/components/parameters/QueueName" }]
    post:
      operationId: redriveQueue
      summary: Hand a queue's dead letters back to it
      responses:
        "200":
          description: How many there were.
          content:
            application/json:
              schema:
                type: object
                required: [records]
                properties:
                  records: { type: integer }
        default: { $ref: "#/components/responses/Error" }
  /v1/queues/{queue}/receive:
    parameters: [{ $ref: "#/components/parameters/QueueName" }]
    post:
      operationId: receive
      summary: Lease records
      parameters:
        - { name: limit, in: query, description: "The most jobs, up to 1,000.", schema: { type: integer, default: 1 } }
        - { name: wait, in: query, description: "How long to wait if none is due, up to `30s`.", schema: { type: string } }
      responses:
        "200":
          description: The jobs, which are none if the wait has ended first.
          content:
            application/json:
              schema:
                type: object
                required: [lease_ms, jobs]
                properties:
                  lease_ms: { type: integer }
                  jobs: { type: array, items: { $ref: "#/components/schemas/Job" } }
        default: { $ref: "#/components/responses/Error" }
  /v1/queues/{queue}/settle:
    parameters: [{ $ref: "#/components/parameters/QueueName" }]
    post:
      operationId: settle
      summary: Accept, release, reject or renew leased records
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/Settlements" } } }
      responses:
        "200":
          description: All have taken effect and are on disk, except those whose records have been delivered again or were settled before.
          content:
            application/json:
              schema:
                type: object
                required: [lost]
                properties:
                  lost: { type: array, items: { type: string }, description: Their receipts. }
        default: { $ref: "#/components/responses/Error" }

  /v1/users:
    get:
      operationId: listUsers
      summary: List the users. Only an admin sees others
      responses:
        "200":
          description: By name.
          content:
            application/json:
              schema:
                type: object
                required: [users]
                properties: { users: { type: array, items: { $ref: "#/components/schemas/User" } } }
        default: { $ref: "#/components/responses/Error" }
    post:
      operationId: createUser
      summary: Make a user. The first must be an admin, and from then on a login is needed
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [name]
              properties:
                name: { type: string }
                password: { type: string, description: "Without one, the user needs a token or a certificate." }
                admin: { type: boolean }
      responses:
        "201": { $ref: "#/components/responses/User" }
        default: { $ref: "#/components/responses/Error" }
  /v1/users/{user}:
    parameters: [{ name: user, in: path, required: true, schema: { type: string } }]
    patch:
      operationId: alterUser
      summary: Change a user's password, quotas or role
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                password: { type: string }
                admin: { type: boolean }
                produce_rate: { type: integer, minimum: 0, description: Bytes a second. 0 lifts the quota. }
                fetch_rate: { type: integer, minimum: 0, description: Bytes a second. 0 lifts the quota. }
      responses:
        "200": { $ref: "#/components/responses/User" }
        default: { $ref: "#/components/responses/Error" }
    delete:
      operationId: deleteUser
      summary: Delete a user, with its grants and tokens
      responses:
        "200": { $ref: "#/components/responses/Done" }
        default: { $ref: "#/components/responses/Error" }
  /v1/tokens:
    get:
      operationId: listTokens
      summary: List the tokens. Only an admin sees those of others
      responses:
        "200":
          description: By id.
          content:
            application/json:
              schema:
                type: object
                required: [tokens]
                properties: { tokens: { type: array, items: { $ref: "#/components/schemas/Token" } } }
        default: { $ref: "#/components/responses/Error" }
    post:
      operationId: createToken
      summary: Make a token that has a user's rights
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [user]
              properties:
                user: { type: string }
                note: { type: string }
                ttl: { type: string, description: "Such as `90d`. Without one, it lasts until it is revoked." }
      responses:
        "201":
          description: This is the only time that `token` is shown.
          content: { application/json: { schema: { $ref: "#/components/schemas/Token" } } }
        default: { $ref: "#/components/responses/Error" }
  /v1/tokens/{id}:
    parameters: [{ $ref: "#/components/parameters/Id" }]
    delete:
      operationId: revokeToken
      summary: Revoke a token
      responses:
        "200": { $ref: "#/components/responses/Done" }
        default: { $ref: "#/components/responses/Error" }
  /v1/acls:
    get:
      operationId: listRules
      summary: List the rules. Only an admin sees those of others
      responses:
        "200":
          description: By user.
          content:
            application/json:
              schema:
                type: object
                required: [rules]
                properties: { rules: { type: array, items: { $ref: "#/components/schemas/Rule" } } }
        default: { $ref: "#/components/responses/Error" }
    post:
      operationId: grant
      summary: Add a rule, unless it is there
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/Rule" } } }
      responses:
        "200": { $ref: "#/components/responses/Done" }
        default: { $ref: "#/components/responses/Error" }
    delete:
      operationId: revoke
      summary: Remove a rule
      parameters:
        - { name: user, in: query, required: true, schema: { type: string } }
        - { name: right, in: query, required: true, schema: { $ref: "#/components/schemas/Right" } }
        - { name: resource, in: query, required: true, schema: { $ref: "#/components/schemas/Resource" } }
        - { name: pattern, in: query, required: true, schema: { type: string } }
        - { name: deny, in: query, schema: { type: boolean, default: false } }
      responses:
        "200": { $ref: "#/components/responses/Done" }
        default: { $ref: "#/components/responses/Error" }

components:
  securitySchemes:
    password: { type: http, scheme: basic }
    token: { type: http, scheme: bearer }
    session: { type: apiKey, in: cookie, name: tidelog_session }

  parameters:
    Topic: { name: topic, in: path, required: true, schema: { type: string } }
    GroupName: { name: group, in: path, required: true, schema: { type: string } }
    QueueName: { name: queue, in: path, required: true, schema: { type: string } }
    Node: { name: node, in: path, required: true, description: The node's id., schema: { type: integer } }
    Id: { name: id, in: path, required: true, schema: { type: string } }
    From:
      name: from
      in: query
      description: Where to begin in each partition that has no bookmark. Without `group`, an event time also leaves out earlier ones.
      schema: { type: string, default: start, examples: [end, "47", "-3", "@2013-01-05T10:00:00Z", "@-1h"] }
    Time:
      name: time
      in: query
      description: Which of a record's times `from` means.
      schema: { enum: [event, append], default: event }
    Partition:
      name: partition
      in: query
      description: Such as `0` or `1,4-7`; by default all. One reader takes at most 1,000.
      schema: { type: string }
    Group:
      name: group
      in: query
      description: Begin at this group's bookmarks. Reading neither joins the group nor commits.
      schema: { type: string }
    Cursor:
      name: cursor
      in: query
      description: Go on from an earlier page or event. It beats `from`, `partition` and the group's bookmarks.
      schema: { type: string }
    Filter:
      name: filter
      in: query
      description: Only the records that this subset of CEL picks, such as `value.delay > 60`. The cursor moves past the rest.
      schema: { type: string, maxLength: 4096 }
    Uncommitted:
      name: uncommitted
      in: query
      description: Also read the records of open and aborted transactions.
      schema: { type: boolean }

  responses:
    Done:
      description: It is done, and on disk.
      content: { application/json: { schema: { type: object } } }
    Begun:
      description: The cluster has recorded the request, which only an admin may make, and carries it out by itself.
      content: { application/json: { schema: { type: object } } }
    Error:
      description: It failed.
      content:
        application/json:
          schema: { type: object, required: [error], properties: { error: { $ref: "#/components/schemas/Error" } } }
    Session:
      description: The caller.
      content:
        application/json:
          schema:
            type: object
            required: [user, admin]
            properties:
              user: { type: [string, "null"], description: Null on a broker that has no users. }
              admin: { type: boolean }
    Queue:
      description: The queue.
      content: { application/json: { schema: { $ref: "#/components/schemas/Queue" } } }
    Transaction:
      description: The transaction.
      content: { application/json: { schema: { $ref: "#/components/schemas/Transaction" } } }
    User:
      description: The user.
      content: { application/json: { schema: { $ref: "#/components/schemas/User" } } }

  schemas:
    Error:
      type: object
      required: [code, message, retry]
      properties:
        code: { type: string, examples: [topic_not_found, unauthenticated, permission_denied, group_active] }
        message: { type: string, description: For a person. }
        retry: { enum: [never, safe, may_duplicate] }
        requested: { type: integer, description: With `offset_out_of_range`. }
        start: { type: integer, description: With `offset_out_of_range`. }
        end: { type: integer, description: With `offset_out_of_range`. }
        size: { type: integer, description: With `too_large`. }
        limit: { type: integer, description: With `too_large`. }
        position: { type: integer, description: "The character, from 1, at which a filter is wrong." }
    Position:
      type: [string, integer]
      description: "`start`, `end`, an offset, a count before the end such as `-3`, or a time such as `@-1h`."
    Partitions: { type: array, items: { type: integer }, description: By default all. }
    Settings: { type: object, additionalProperties: { type: string }, description: "As Kafka writes them: no units, and -1 for none." }
    NewSettings:
      type: object
      additionalProperties: { type: [string, number, boolean] }
      examples: [{ retention.ms: 1h, cleanup.policy: compact }]
    Traffic:
      type: object
      description: Since the broker started.
      required: [appended_records, appended_bytes, fetched_records, fetched_bytes]
      properties:
        appended_records: { type: integer }
        appended_bytes: { type: integer }
        fetched_records: { type: integer }
        fetched_bytes: { type: integer }

    Cluster:
      type: object
      required: [id, nodes, under_replicated, leaderless, unhealthy, node, cut_off, controller, protocol, balancing, moving, moves]
      properties:
        id: { type: string, format: uuid }
        nodes: { type: array, items: { $ref: "#/components/schemas/Node" } }
        under_replicated:
          type: integer
          description: Logs that have a copy out of sync. The brokers' own logs count, and so does the metadata while it lacks a voter.
        leaderless: { type: integer, description: Logs that have no leader. }
        unhealthy:
          type: array
          maxItems: 1000
          description: The partitions that are leaderless, and then those that are under-replicated, of the topics that the caller may see.
          items:
            type: object
            required: [topic, partition, leader, replicas, in_sync]
            properties:
              topic: { type: string }
              partition: { type: integer }
              leader: { type: [integer, "null"] }
              replicas: { type: array, items: { type: integer } }
              in_sync: { type: array, items: { type: integer } }
        node: { type: integer, description: The id of the node that has answered. }
        cut_off: { type: boolean, description: "Whether that node has lost touch with the majority, so that all of this may be out of date." }
        controller: { type: [integer, "null"], description: "The id of the node that decides on leaders and moves, if one is known." }
        protocol: { type: integer, description: The version of the cluster's protocol that all its nodes have agreed on. }
        balancing: { type: boolean, description: Whether the cluster is evening out its copies. }
        moving: { type: integer, description: "Logs that are being moved, with the brokers' own." }
        moves: { $ref: "#/components/schemas/PartitionMoves" }
    PartitionMoves:
      type: array
      maxItems: 1000
      description: Only of the topics that the caller may see.
      items:
        type: object
        required: [topic, partition, from, to]
        properties:
          topic: { type: string }
          partition: { type: integer }
          from: { type: array, items: { type: integer }, description: The ids of the nodes that have its copies before the move. }
          to: { type: array, items: { type: integer }, description: Those after it. The first is the preferred leader. }
    Node:
      type: object
      required:
        [id, peer, grpc, kafka, http, rack, version, state, duty, lost, voter, disk, leaders, preferred_leaders, replicas,
         stored_bytes, free_bytes, connections, traffic]
      properties:
        id: { type: integer }
        peer: { type: [string, "null"], description: "Its address for other nodes, or null for a broker on its own." }
        grpc: { type: string }
        kafka: { type: [string, "null"] }
        http: { type: [string, "null"] }
        rack: { type: [string, "null"] }
        version: { type: string, description: The release that it runs. Empty until it has first started. }
        state: { enum: [up, draining, down], description: A node that is up shows `draining` unless its duty is `full`. }
        duty: { enum: [full, draining, leaving], description: What an admin has asked of it. }
        lost: { type: boolean, description: "Whether it has been down for `cluster.replace_after`, so that its copies are made again elsewhere." }
        voter: { type: boolean, description: Whether it votes on the cluster's metadata. }
        disk: { enum: [ok, full, failing, slow] }
        leaders: { type: integer, description: How many partitions it leads. }
        preferred_leaders: { type: integer, description: How many it should lead once the moves have ended. }
        replicas: { type: integer, description: How many partitions it has a copy of. }
        stored_bytes: { type: [integer, "null"], description: "Null while the node is down, as are the next three." }
        free_bytes: { type: [integer, "null"] }
        connections: { type: [integer, "null"] }
        traffic:
          oneOf: [{ $ref: "#/components/schemas/Traffic" }, { type: "null" }]
          description: Of the clients that are connected to it, whichever node leads their partitions.

    Status:
      type: object
      description: In a cluster, the version, uptime, disk, bytes, certificate and outages are those of the node that answers.
      required: [version, uptime_ms, disk, free_bytes, stored_bytes, topics, partitions, groups, outages, worst_lag]
      properties:
        version: { type: string }
        uptime_ms: { type: integer }
        disk: { enum: [ok, low, full] }
        certificate_error: { type: [string, "null"], description: Why a TLS file cannot be used. }
        free_bytes: { type: integer }
        stored_bytes: { type: integer }
        topics: { type: integer }
        partitions: { type: integer }
        groups: { type: integer }
        outages:
          type: array
          items:
            type: object
            required: [topic, partition, error]
            properties:
              topic: { type: string }
              partition: { type: integer }
              error: { $ref: "#/components/schemas/Error" }
        worst_lag:
          type: [object, "null"]
          description: The partition with the oldest record that a group has yet to read.
          required: [group, topic, partition, lag, lag_ms, group_lag]
          properties:
            group: { type: string }
            topic: { type: string }
            group_lag: { type: [integer, "null"], description: In all the group's partitions. Null while one is out of service. }
          additionalProperties: { type: integer }
        groups_with_unknown_lag: { type: integer, description: Those that read a partition that is out of service. }
        oldest_transaction:
          oneOf: [{ $ref: "#/components/schemas/Transaction" }, { type: "null" }]

    Topic:
      type: object
      required: [name, id, partition_count, bytes, settings, overridden, traffic]
      properties:
        name: { type: string }
        id: { type: string, format: uuid }
        partition_count: { type: integer }
        bytes: { type: integer, description: Of one copy of each partition that has a leader. }
        settings: { $ref: "#/components/schemas/Settings", description: Empty without the right `describe-configs`. }
        overridden: { type: array, items: { type: string }, description: The settings that were given. }
        traffic:
          $ref: "#/components/schemas/Traffic"
          description: In a cluster, the sum over the nodes that answer. It falls when one restarts or is away.
    TopicDescription:
      allOf:
        - $ref: "#/components/schemas/Topic"
        - type: object
          required: [partitions]
          properties:
            partitions:
              type: array
              items:
                type: object
                required: [partition, start_offset, stable_offset, end_offset, records, bytes, segments, leader, replicas, in_sync]
                properties:
                  leader: { type: [integer, "null"], description: "The id of the node that leads it, if one does." }
                  replicas: { type: array, items: { type: integer }, description: The ids of the nodes that have a copy. }
                  in_sync: { type: array, items: { type: integer }, description: Those of them that have every committed record. }
                  held_by: { type: string, description: The id whose open transaction holds readers back. }
                  error: { $ref: "#/components/schemas/Error", description: Why it is out of service. }
                additionalProperties: { type: integer }

    Header:
      type: object
      required: [key]
      properties:
        key: { type: string }
        value: { type: [string, "null"] }
        value_base64: { type: string }
    Record:
      type: object
      description: Bytes that are not UTF-8 go in `key_base64` or `value_base64`, and the plain field is then null.
      required: [topic, partition, partition_count, offset, event_time, append_time, key, value, headers]
      properties:
        topic: { type: string }
        partition: { type: integer }
        partition_count: { type: integer, description: Of its topic. }
        offset: { type: integer }
        event_time: { type: integer }
        append_time: { type: integer }
        key: { type: [string, "null"] }
        key_base64: { type: string }
        value: { type: [string, "null"] }
        value_base64: { type: string }
        headers: { type: array, items: { $ref: "#/components/schemas/Header" } }
    NewRecord:
      type: object
      description: It needs a `value` or a `value_base64`. A `Record` will do.
      properties:
        key: { description: "A string is stored as its text, null is no key, and other JSON is stored as written." }
        key_base64: { type: string }
        value: { description: The same. Null is a tombstone. }
        value_base64: { type: string }
        headers: { type: array, items: { $ref: "#/components/schemas/Header" } }
        partition: { type: integer }
        partition_count: { type: integer, description: "If the topic has another number, `partition` is ignored." }
        event_time: { type: integer }
    Produced:
      type: object
      required: [records]
      properties:
        records:
          type: array
          items: { type: object, required: [partition, offset, append_time], additionalProperties: { type: integer } }
    Missed:
      type: object
      description: Offsets that expired or were trimmed before they were read. `to` is where reading goes on.
      required: [partition, from, to]
      properties:
        tombstones:
          const: true
          description: Only tombstones among them are missing, which compaction has purged. Reading goes on at `from`.
      additionalProperties: { type: integer }
    Outages:
      type: array
      description: The reader's partitions that are out of service. The cursor keeps its place in them.
      items:
        type: object
        required: [partition, error]
        properties: { partition: { type: integer }, error: { $ref: "#/components/schemas/Error" } }
    Page:
      type: object
      required: [records, cursor, missed, outages, at_end]
      properties:
        records:
          type: array
          description: In order within each partition. The partitions take turns.
          items: { $ref: "#/components/schemas/Record" }
        cursor: { type: string, description: Where to go on. }
        missed: { type: array, items: { $ref: "#/components/schemas/Missed" } }
        outages: { $ref: "#/components/schemas/Outages" }
        missing_paths:
          type: array
          items: { type: string }
          description: The filter's fields and headers that no record judged for this page had. Absent if none was judged.
        at_end: { type: boolean, description: Whether there was nothing more to read in the partitions that are in service. }

    GroupState: { enum: [empty, stable, rebalancing] }
    Bookmark:
      type: object
      required: [topic, partition, offset]
      properties:
        topic: { type: string }
        partition: { type: integer }
        offset: { type: integer, description: The next to read. }
        metadata: { type: string }
        commit_time: { type: integer, readOnly: true }
    TopicPartition:
      type: object
      required: [topic, partition]
      properties: { topic: { type: string }, partition: { type: integer } }
    Group:
      type: object
      required: [name, state, members, offsets]
      properties:
        name: { type: string }
        state: { $ref: "#/components/schemas/GroupState" }
        members:
          type: array
          items:
            type: object
            required: [id, client_name, address, away, partitions]
            properties:
              id: { type: string }
              static_id: { type: string }
              client_name: { type: string }
              address: { type: string }
              away: { type: boolean, description: A static member that has closed. Its partitions wait for it. }
              partitions: { type: array, items: { $ref: "#/components/schemas/TopicPartition" } }
        offsets:
          type: array
          items:
            type: object
            required: [topic, partition, committed, start_offset, end_offset, lag, lag_ms, member]
            properties:
              topic: { type: string }
              partition: { type: integer }
              committed: { type: [integer, "null"] }
              start_offset: { type: integer }
              end_offset: { type: integer }
              lag: { type: [integer, "null"], description: The records left to read. Null with `error`. }
              lag_ms: { type: [integer, "null"], description: The age of the oldest of them. }
              expires_in_ms: { type: [integer, "null"], description: How long until the TTL takes it. }
              member: { type: [string, "null"] }
              error: { $ref: "#/components/schemas/Error" }
    QueueSettings:
      type: object
      properties:
        lease: { type: string, examples: [30s] }
        attempts: { type: integer }
        backoff: { type: string, examples: [1s] }
        filter: { type: string }
    NewQueue:
      type: object
      required: [name, topic]
      properties:
        name: { type: string }
        topic: { type: string }
        from: { $ref: "#/components/schemas/Position", description: By default the start. }
        order: { enum: [key] }
        lease: { type: string, default: 30s }
        attempts: { type: integer, default: 5 }
        backoff: { type: string, default: 1s }
        filter: { type: string }
    Queue:
      type: object
      required: [name, topic, lease_ms, attempts, backoff_ms, order, filter, waiting, delayed, in_flight, dead, expired, oldest_age_ms, error]
      properties:
        name: { type: string }
        topic: { type: string }
        lease_ms: { type: integer }
        attempts: { type: integer }
        backoff_ms: { type: integer }
        order: { enum: [key, null] }
        filter: { type: string }
        waiting: { type: integer }
        delayed: { type: integer }
        in_flight: { type: integer }
        dead: { type: integer }
        expired: { type: integer }
        oldest_age_ms: { type: integer }
        error: { description: Why the counts leave out a partition or dead letters cannot be stored., oneOf: [{ $ref: "#/components/schemas/Error" }, { type: "null" }] }
    Job:
      type: object
      required: [receipt, attempt, record]
      properties:
        receipt: { type: string }
        attempt: { type: integer, description: Counted from 1. }
        record: { $ref: "#/components/schemas/Record" }
    Settlements:
      type: object
      required: [settlements]
      properties:
        settlements:
          type: array
          maxItems: 1000
          items:
            type: object
            required: [receipt, outcome]
            properties:
              receipt: { type: string }
              outcome: { enum: [accept, release, reject, renew] }
              error: { type: string, description: For the dead letter. }
    Transaction:
      type: object
      required: [id, number, state, producer_id, timeout_ms, start_time]
      properties:
        id: { type: string }
        number: { type: integer }
        state: { enum: [idle, open, committing, aborting, committed, aborted] }
        producer_id: { type: string, description: "A number, which is too large for a double." }
        producer_epoch: { type: integer }
        timeout_ms: { type: integer }
        start_time: { type: [integer, "null"] }
        partitions: { type: array, items: { $ref: "#/components/schemas/TopicPartition" } }

    User:
      type: object
      required: [name, admin, has_password, produce_rate, fetch_rate]
      properties:
        name: { type: string }
        admin: { type: boolean }
        has_password: { type: boolean }
        produce_rate: { type: [integer, "null"] }
        fetch_rate: { type: [integer, "null"] }
    Token:
      type: object
      required: [id, user, note, create_time, expire_time]
      properties:
        id: { type: string }
        user: { type: string }
        note: { type: string }
        create_time: { type: integer }
        expire_time: { type: [integer, "null"] }
        token: { type: string }
    Right: { enum: [read, write, admin, describe, create, delete, alter, describe-configs, alter-configs] }
    Resource: { enum: [topic, group, txn] }
    Rule:
      type: object
      required: [user, right, resource, pattern]
      properties:
        user: { type: string, description: "A name, or `*` for every user." }
        deny: { type: boolean, default: false, description: A rule that denies beats any that allows. }
        right: { $ref: "#/components/schemas/Right" }
        resource: { $ref: "#/components/schemas/Resource" }
        pattern: { type: string, description: "A name, or a prefix and then `*`." }
