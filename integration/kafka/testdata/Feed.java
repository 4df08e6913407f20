import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Feed BROKER TOPIC CODEC... writes with each codec as a tenant of that name: it commits messages 1 to 30, aborts 30
 * others, commits 31 to 60, and aborts 30 more.
 */
public class Feed {
    public static void main(String[] args) {
        for (int i = 2; i < args.length; i++) {
            String topic = args[1], codec = args[i];
            Map<String, Object> config = Map.of("bootstrap.servers", args[0], "compression.type", codec, "transactional.id", topic + codec);
            try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
                producer.initTransactions();
                for (int first : new int[] {1, 31}) {
                    write(producer, topic, codec, "", first);
                    producer.commitTransaction();
                    write(producer, topic, codec, "aborted-", first);
                    producer.abortTransaction();
                }
            }
        }
    }

    static void write(KafkaProducer<String, String> producer, String topic, String tenant, String prefix, int first) {
        producer.beginTransaction();
        for (int n = first; n < first + 30; n++) {
            var record = new ProducerRecord<>(topic, tenant, "message " + n + " ".repeat(2000));
            record.headers().add("Tenant", tenant.getBytes()).add("Test-Id", (prefix + n).getBytes());
            producer.send(record);
        }
        producer.flush(); // an abort would drop what is still in the producer
    }
}
