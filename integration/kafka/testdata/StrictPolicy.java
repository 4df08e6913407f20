import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses segment.bytes, as some hosted services do, for the pools whose names start with "strict". */
public class StrictPolicy implements CreateTopicPolicy {
    @Override
    public void validate(RequestMetadata request) {
        if (request.topic().startsWith("weir-strict") && request.configs().containsKey("segment.bytes")) {
            throw new PolicyViolationException("This cluster does not allow that configuration");
        }
    }

    @Override
    public void configure(Map<String, ?> configs) {}

    @Override
    public void close() {}
}
