package org.apache.druid.indexing.compact;

import com.fasterxml.jackson.databind.InjectableValues;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.File;
import java.lang.management.ManagementFactory;
import java.lang.ref.Reference;
import java.util.List;
import java.util.Map;
import org.apache.druid.client.coordinator.NoopCoordinatorClient;
import org.apache.druid.guice.BuiltInTypesModule;
import org.apache.druid.guice.SupervisorModule;
import org.apache.druid.indexing.common.SegmentCacheManagerFactory;
import org.apache.druid.indexing.common.config.TaskConfig;
import org.apache.druid.indexing.input.DruidInputSource;
import org.apache.druid.indexing.overlord.supervisor.SupervisorSpec;
import org.apache.druid.jackson.DefaultObjectMapper;
import org.apache.druid.java.util.common.DateTimes;
import org.apache.druid.java.util.common.Intervals;
import org.apache.druid.math.expr.ExprMacroTable;
import org.apache.druid.segment.IndexIO;
import org.apache.druid.segment.column.ColumnConfig;
import org.apache.druid.segment.metadata.DefaultIndexingStateFingerprintMapper;
import org.apache.druid.segment.metadata.IndexingStateCache;
import org.apache.druid.server.compaction.CompactionSnapshotBuilder;
import org.apache.druid.server.coordinator.ClusterCompactionConfig;
import org.apache.druid.server.coordinator.stats.CoordinatorRunStats;
import org.apache.druid.timeline.DataSegment;
import org.apache.druid.timeline.SegmentTimeline;

/** Times Druid's planner. Arguments: SPEC SEGMENTS NOW ROUNDS. Each round prints jobs, seconds and live heap bytes. */
public final class Planner {
  private static final ObjectMapper JSON = new DefaultObjectMapper();

  public static void main(String[] args) throws Exception {
    BuiltInTypesModule.registerHandlersAndSerde();
    JSON.registerModules(new SupervisorModule().getJacksonModules());
    JSON.registerModules(new BuiltInTypesModule().getJacksonModules());
    JSON.setInjectableValues(new InjectableValues.Std()
        .addValue(ObjectMapper.class, JSON)
        .addValue(CompactionScheduler.class, null)
        .addValue(ExprMacroTable.class, ExprMacroTable.nil())
        .addValue(DataSegment.PruneSpecsHolder.class, DataSegment.PruneSpecsHolder.DEFAULT));
    for (int round = 0; round < Integer.parseInt(args[3]); round++) {
      time(new File(args[0]), new File(args[1]), args[2]);
    }
  }

  private static void time(File specFile, File segmentsFile, String now) throws Exception {
    long start = System.nanoTime();
    var spec = (CompactionSupervisorSpec) JSON.readValue(specFile, SupervisorSpec.class);
    var timeline = SegmentTimeline.forSegments(List.of(JSON.readValue(segmentsFile, DataSegment[].class)));
    var params = new CompactionJobParams(DateTimes.of(now), ClusterCompactionConfig.builder().build(), name -> timeline,
        candidate -> null, new CompactionSnapshotBuilder(new CoordinatorRunStats()),
        new DefaultIndexingStateFingerprintMapper(new IndexingStateCache(), JSON));
    // The constructor insists on collaborators that planning never calls.
    IndexIO io = new IndexIO(JSON, ColumnConfig.DEFAULT);
    var source = new DruidInputSource(spec.getSpec().getDataSource(), Intervals.ETERNITY, null, null, null, null, io,
        new NoopCoordinatorClient(), new SegmentCacheManagerFactory(io, JSON), JSON.convertValue(Map.of(), TaskConfig.class));
    var jobs = spec.createSupervisor().createJobs(source, params);
    double seconds = (System.nanoTime() - start) / 1e9;
    System.gc();
    long heap = ManagementFactory.getMemoryMXBean().getHeapMemoryUsage().getUsed();
    Reference.reachabilityFence(timeline);
    System.out.println(jobs.size() + " " + seconds + " " + heap);
  }
}
