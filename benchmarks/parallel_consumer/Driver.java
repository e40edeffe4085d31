import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.PollContext;
import io.confluent.parallelconsumer.reactor.ReactorProcessor;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicIntegerArray;
import java.util.concurrent.atomic.LongAdder;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.StringDeserializer;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/** The bodies of apps/sleeper.py and the stopwatch of apps/meter.py, on Parallel Consumer. */
public class Driver {
    private static final ObjectMapper JSON = new ObjectMapper();

    private final JsonNode job;
    private final JsonNode settings;
    private final Duration sleep;
    private final AtomicIntegerArray nextOfKey;
    private final LongAdder count = new LongAdder();
    private final LongAdder checksum = new LongAdder();
    private final LongAdder outOfOrder = new LongAdder();

    Driver(JsonNode job) {
        this.job = job;
        settings = job.get("settings");
        sleep = Duration.ofMillis(Math.round(job.path("sleep").asDouble() * 1000));
        nextOfKey = new AtomicIntegerArray(job.get("keys").asInt());
    }

    public static void main(String[] arguments) throws Exception {
        Driver driver = new Driver(JSON.readTree(System.getenv("BENCH_JOB")));
        driver.consume();
        driver.measure();
    }

    private void consume() {
        Map<String, Object> config = Map.of(
                "bootstrap.servers", job.get("broker").asText(),
                "group.id", job.get("group").asText(),
                "auto.offset.reset", "earliest",
                "enable.auto.commit", false,
                "max.poll.records", settings.path("max.poll.records").asInt(500));
        int batchSize = settings.path("batchSize").asInt(1);
        int atOnce = job.path("options").path("concurrency").asInt(16 * batchSize);
        var options = ParallelConsumerOptions.<String, byte[]>builder()
                .consumer(new KafkaConsumer<>(
                        config, new StringDeserializer(), new ByteArrayDeserializer()))
                .ordering(ParallelConsumerOptions.ProcessingOrder.KEY)
                .maxConcurrency(atOnce / batchSize) // it counts batches
                .batchSize(batchSize)
                .messageBufferSize(settings.path("messageBufferSize").asInt(0))
                .commitInterval(Duration.ofSeconds(settings.path("commitInterval").asInt(5)))
                .build();
        var processor = settings.path("scheduler").asText().equals("immediate")
                ? new ReactorProcessor<>(options, Schedulers::immediate)
                : new ReactorProcessor<>(options);
        processor.subscribe(List.of(job.get("topic").asText()));
        processor.react(this::body);
    }

    private Mono<?> body(PollContext<String, byte[]> batch) {
        if (sleep.isZero()) {
            batch.forEach(record -> tick(decode(record.value())));
            return Mono.just(true);
        }
        if (batch.size() == 1) {
            return sleepAndTick(batch.value());
        }
        var each = batch.stream().map(record -> sleepAndTick(record.value())).toList();
        return Mono.when(each).thenReturn(true);
    }

    private Mono<?> sleepAndTick(byte[] bytes) {
        JsonNode value = decode(bytes);
        return Mono.delay(sleep).doOnNext(ignored -> tick(value));
    }

    private static JsonNode decode(byte[] bytes) {
        try {
            return JSON.readTree(bytes);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private void tick(JsonNode value) {
        int place = value.get("i").asInt();
        if (nextOfKey.getAndSet(value.get("k").asInt(), place + 1) != place) {
            outOfOrder.increment();
        }
        checksum.add(value.get("n").asLong());
        count.increment();
    }

    private void measure() throws Exception {
        long records = job.get("records").asLong();
        while (count.sum() == 0) {
            Thread.sleep(1);
        }
        runFor(job.path("warm_up").asDouble(), records / 2);
        long began = System.nanoTime(), cpuBegan = cpuNanos(), untimed = count.sum();
        runFor(job.get("cap").asDouble(), records);
        long counted = count.sum();

        Map<String, Object> report = new HashMap<>();
        report.put("seconds", (System.nanoTime() - began) / 1e9);
        report.put("cpu_seconds", (cpuNanos() - cpuBegan) / 1e9);
        report.put("records", counted);
        report.put("timed", counted - untimed);
        report.put("checksum", checksum.sum());
        report.put("out_of_order", outOfOrder.sum());
        report.put("memory", peakMebibytes());
        report.put("pid", ProcessHandle.current().pid());
        Path directory = Path.of(job.get("directory").asText());
        Path draft = Files.write(directory.resolve("run.tmp"), JSON.writeValueAsBytes(report));
        Files.move(draft, directory.resolve("run.json"), StandardCopyOption.ATOMIC_MOVE);
    }

    private void runFor(double seconds, long mostRecords) throws InterruptedException {
        long ends = System.nanoTime() + (long) (seconds * 1e9);
        while (System.nanoTime() < ends && count.sum() < mostRecords) {
            Thread.sleep(10);
        }
    }

    private static long cpuNanos() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
    }

    /** Null where there is no /proc. */
    private static Double peakMebibytes() throws IOException {
        Path status = Path.of("/proc/self/status");
        if (!Files.exists(status)) {
            return null;
        }
        return Files.readAllLines(status).stream()
                .filter(line -> line.startsWith("VmHWM"))
                .map(line -> Double.parseDouble(line.replaceAll("\\D", "")) / 1024)
                .findFirst()
                .orElseThrow();
    }
}
