"""Count words, with the right totals on any number of workers.

Run it from this directory with `faust -A word_count worker`, and give each further worker its own
`--datadir` and `--web-port`. It needs Kafka (set BROKER_URL if that is not on localhost).

    faust -A word_count send lines '"Hello this is Kafka"'
    curl localhost:6066/count/Hello
"""

import faust

import faust_ext

app = faust.App("word-count", broker="kafka://localhost:9092")
ext = faust_ext.install(app)

lines = app.topic("lines")  # JSON strings; plain text needs value_type=str, value_serializer="raw"
counts = app.Table("counts", default=int)


@ext.agent(lines, concurrency=100)
async def count(stream):
    async for word in stream.flat_map(str.split).group_by(lambda w: w, name="word", partitions=8):
        counts[word] += 1


@app.page("/count/{word}")  # pyright: ignore - Faust's types leave out a route's arguments
async def show_count(view, request, word):
    """Each worker answers for the words that it owns."""
    return view.json({word: counts[word]})
