"""What the tests of plain agents send, and what their apps have noted."""


def send(kafka, topic, values):
    kafka.produce(topic, [("key", value) for value in values])


def seen(workers, event="batch"):
    return [value for each in workers.events(event) for value in each["values"]]
