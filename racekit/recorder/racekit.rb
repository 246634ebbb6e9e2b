# frozen_string_literal: true

# racekit's recorder. It logs each job that is enqueued, the transaction around it, and the job's
# run, so that `racekit analyze log/production.log` can tell which jobs ran before their commit.
#
# It logs names, job ids, row keys and `updated_at`: no other values, SQL or error messages. It
# sends no query and raises no error. `racekit init rails` updates this file while it is unchanged.

require "json"
require "monitor"
require "set"
require "socket"

module Racekit
  # "all", "unsafe" to log only the jobs that are enqueued too soon, or "off".
  MODE = ENV.fetch("RACEKIT_MODE", "all")
  # For "unsafe": how many jobs each enqueuing line may log in a minute, in each process.
  PER_MINUTE = ENV.fetch("RACEKIT_PER_MINUTE", "10")
  # A job that is a row in one of these commits with the transaction on its connection.
  JOB_TABLES = /(solid_queue_jobs|good_jobs|delayed_jobs)\z/

  class << self
    attr_reader :mode, :per_minute

    def install
      @test = Rails.env.test?
      @mode = %w[all unsafe off].include?(MODE.to_s) ? MODE.to_s : "all"
      return if @mode == "off"

      Log.warn_once(%(racekit's mode must be all, unsafe or off. It is using all.)) if @mode != MODE.to_s
      @mode = "all" if @test
      @per_minute = Integer(PER_MINUTE, exception: false)
      unless @per_minute&.positive?
        Log.warn_once("racekit's limit per minute must be a positive number. It is using 10.")
        @per_minute = 10
      end
      Hooks.install
    end

    def test?
      @test
    end

    def limited?
      @mode == "unsafe"
    end

    # In microseconds. Time.now would follow `travel_to` and Timecop.
    def now
      Process.clock_gettime(Process::CLOCK_REALTIME, :microsecond)
    end

    def timestamp(time)
      time.getutc.strftime("%Y-%m-%dT%H:%M:%S.%6NZ")
    end

    # A timeout that another thread raises is the application's, so it must get past the rescue.
    INTERRUPTS = { StandardError => :never }.freeze

    # Keeps the recorder's errors from the application, and ignores what a logger itself does.
    def quietly(&block)
      aside(&block) unless Context.current.busy
    end

    def aside
      context = Context.current
      busy, context.busy = context.busy, true
      safely { yield context }
    ensure
      context&.busy = busy
    end

    def safely
      Thread.handle_interrupt(INTERRUPTS) do
        yield
      rescue StandardError, ScriptError => error
        where = error.backtrace_locations&.first&.base_label
        Log.blind_spot("an event could not be recorded: #{error.class} in #{where}")
        nil
      end
    end
  end

  # Numbers the lines of one process, and limits them in the mode "unsafe".
  class Log
    STARTING = Monitor.new

    # A fork gets a new one.
    def self.current
      STARTING.synchronize { @current = new unless @current&.pid == Process.pid } unless @current&.pid == Process.pid
      @current
    end

    def self.write(event, time, fields)
      current.write(event, time, fields)
    end

    def self.blind_spot(problem)
      current.blind_spot(problem)
    rescue StandardError
      warn_once("racekit cannot write to Rails.logger, so its lines are being dropped.")
    end

    def self.warn_once(message)
      return unless (@warned ||= Set.new).add?(message)

      $stderr.puts(message)
      Rails.logger.warn(message)
    rescue StandardError
      nil
    end

    attr_reader :pid

    def initialize
      @pid = Process.pid
      # Process ids repeat, in containers above all.
      @name = "#{@pid}-#{Random.urandom(6).unpack1("H*")}"
      @host = Socket.gethostname
      @lock = Monitor.new
      @seq = @number = @safe = @safe_told = @dropped = @dropped_told = 0
      @problems = Set.new
      start_minute
    end

    def number
      @lock.synchronize { @number += 1 }
    end

    def start
      emit("setup", 1, Racekit.now, Hooks.setup) if @seq.zero? && @lock.synchronize { @seq.zero? && (@seq = 1) }
    end

    def write(event, time, fields)
      start
      emit(event, @lock.synchronize { @seq += 1 }, time, fields)
    end

    def blind_spot(problem)
      write("setup", Racekit.now, Hooks.setup.merge(problems: [problem])) if @problems.add?(problem)
    end

    # How many of these jobs to log. Each site has its own share, so a busy one hides no other.
    def admit(site, jobs)
      return jobs unless Racekit.limited?

      tick
      admitted = @lock.synchronize { [jobs, Racekit.per_minute - @logged[site]].min.tap { |n| @logged[site] += n } }
      drop(jobs - admitted)
      admitted
    end

    # A process can die without warning, so each count is also told whenever it has doubled.
    def drop(jobs)
      report if @lock.synchronize { (@dropped += jobs) >= 2 * @dropped_told } && jobs.positive?
    end

    def count_safe(jobs)
      @lock.synchronize { (@safe += jobs) >= 2 * @safe_told } ? report : tick
    end

    def tick
      return if Process.clock_gettime(Process::CLOCK_MONOTONIC) - @minute < 60

      @lock.synchronize { start_minute }
      report
    end

    def report
      safe, dropped = @lock.synchronize do
        news = [@safe - @safe_told, (@dropped if @dropped > @dropped_told)]
        @safe_told, @dropped_told = @safe, @dropped
        news
      end
      write("safe", Racekit.now, jobs: safe) if safe.positive?
      write("dropped", Racekit.now, total: dropped) if dropped
    end

    private

    def start_minute
      @minute = Process.clock_gettime(Process::CLOCK_MONOTONIC)
      @logged = Hash.new(0)
    end

    def emit(event, seq, time, fields)
      time = Racekit.timestamp(Time.at(0, time, :microsecond))
      header = { racekit: 1, event: event, process: @name, seq: seq, time: time, host: @host }
      line = JSON.generate(header.merge(fields).compact)
      Rails.logger.info? ? Rails.logger.info(line) : insist(line)
    end

    # The level is higher, or the application is inside `silence`. Lower it for this line alone.
    def insist(line)
      taken = false
      (Rails.logger.try(:broadcasts) || [Rails.logger]).each do |logger|
        logger.try(:silence, Logger::INFO) do
          taken ||= logger.info?
          logger.info(line)
        end
      end
      Log.warn_once("racekit's lines are being dropped. Give Rails.logger the level INFO.") unless taken
    end
  end

  # Names the application's own frames in a stack.
  module Source
    FOREIGN = %r{\A(vendor/|bin/\w*(rails|rake|spec|tests?|bundle|spring|sidekiq|puma|jobs)\z)|/gems/[^/]+-\h[^/]*/}
    TESTS = %r{\A((engines|packs|components|gems)/.+?/)?(test|spec|features)/}
    BLOCK = %r{/abstract/transaction\.rb (\S+#)?within_new_transaction\z}
    CALLBACKS = %w[commit_records rollback_records].freeze
    RUNNERS = %r{/(rspec/core/example|minitest/test)\.rb\z}
    ENQUEUE = %r{/active_job/enqueuing\.rb (\S+#)?enqueue\z}
    REQUEUE = %r{/sidekiq/(scheduled|api)\.rb\z}
    Frame = Struct.new(:file, :line, :label) do
      def site
        "#{file}:#{line}"
      end

      def function
        "#{file}::#{label}"
      end

      def test?
        TESTS.match?(file)
      end
    end

    class << self
      def frames(stack)
        root = (@root ||= File.join(File.realpath(Rails.root), "").b)
        stack.lazy.filter_map do |location|
          path = (location.absolute_path || location.path)&.b
          next if location.path == __FILE__ || !path&.start_with?(root)

          file = path.delete_prefix(root).force_encoding("UTF-8").scrub
          # A template's method has a number in its name that differs from run to run.
          Frame.new(file, location.lineno, location.base_label.sub(/_+\d+_\d+\z/, "")) unless FOREIGN.match?(file)
        end
      end

      def name_of(frame)
        return "the framework" unless frame

        frame.test? ? "a test" : frame.function
      end

      # With no stack from its beginning, it is the outermost block that has not got to its callbacks.
      def of_transaction(stack)
        return frames(stack).first if stack

        stack, ended, outermost = caller_locations, false, nil
        stack.each_with_index do |at, depth|
          ended = true if CALLBACKS.include?(at.base_label) && at.path != __FILE__
          next unless BLOCK.match?("#{at.path} #{at.label}".b)

          outermost = depth unless ended
          ended = false
        end
        frames(stack.drop(outermost)).first if outermost
      end

      # Whether a test's setup, or a block around the whole test, opened the transaction.
      def around_a_test?(opener)
        return false unless opener&.test?

        frames(caller_locations.take_while { |at| !RUNNERS.match?(at.path&.b) }).none?(opener)
      end

      # A transactional test's own transaction is one that the application's cannot join.
      def test_wrapper?(handle, in_block)
        return false if handle.joinable?

        opener = frames(caller_locations).first
        !in_block || opener.nil? || opener.test?
      end

      # Sidekiq's own moving of a scheduled or failed job to its queue is no new enqueue.
      def requeue?(stack)
        mover = stack.index { |at| REQUEUE.match?(at.path&.b) }
        mover && frames(stack.first(mover)).none?
      end

      def of_enqueue(stack, active_job)
        # An inline job's enqueuer is not its caller, and an `around_enqueue` is not the site.
        stack = stack.take_while { |at| !(at.path == __FILE__ && at.base_label == "run_job") }
        entry = active_job && stack.index { |at| ENQUEUE.match?("#{at.path} #{at.label}".b) }
        own, other = frames(stack.drop(entry || 0)).uniq(&:function).first(2)
        { site: own&.site, function: own&.function || name_of(nil), caller: name_of(other) }
      end
    end
  end

  # Reads the tables and keys out of a statement.
  module Sql
    NAME = /(?:(?:"[^"]+"|`[^`]+`|\w+)\.)*["`]?((?<=["`])[^"`]+|\w+)["`]?/
    LEAD = %r{\A(?:[\s(]|/\*.*?\*/|--[^\n]*\n)*+}m
    VERB = /(insert|replace|merge)\s+(?:\w+\s+){0,2}?into
      |(update)(?:\s+(?:only|ignore|or\s+\w+))?
      |(delete)\s+(?:\S+\s+)?from(?:\s+only)?/ix
    WRITE = /#{LEAD}(?:#{VERB})\s+#{NAME}/
    INNER_WRITE = /(?:\A|[;()])\s*(?:#{VERB})\s+#{NAME}/
    OTHER_WRITE = /(?:\A|;)\s*(?:truncate|alter|(?:create|drop)\b(?!\s+temp)|refresh|load\s+data
      |copy\s+[^\s(]+\s*(?:\([^)]*\)\s*)?from)/ix
    SELECT = /#{LEAD}select\b/i
    # A function or procedure may write, and its call does not show whether it did.
    HARMLESS = /pg_\w+|\w*_lock|set_config|current_\w+|now|version|database|(?:next|curr|set|last)val
      |count|sum|min|max|avg|exists|distinct|coalesce|cast|lower|upper|date(?:_trunc|_part)?|extract|round
      |(?:array|jsonb?|string|to|st|last)_\w+|generate_series|unnest/ix
    CALL = /#{LEAD}(?:call\b|do\b|execute\b
      |select\s+(?:\*\s+from\s+)?(?!#{HARMLESS}\b)[\w."]+\s*\((?!.*\bfrom\b))/imx
    BEGINS = /\A\s*(?:begin|start\s+transaction)\b[^;]*;?\s*\z/i
    BEGINNINGS = ["B", "b", "START", "start", " ", "\n"].freeze
    ENDS = /\A\s*(?:(commit|end)|rollback(?!\s+to\b)|abort)\b/i
    TEXT = %r{'(?:[^']|'')*+'|/\*.*?\*/|--[^\n]*}m
    MYSQL_TEXT = %r{'(?:[^'\\]|\\.|'')*+'|/\*.*?\*/|--[^\n]*}m
    VALUE = /\$\d+|\?|'[\w-]+'|\d+\b/
    CONDITION = /(?:["`]?(\w+)["`]?\.)?["`]?\b(\w+)["`]?\s*(?:=\s*(#{VALUE})|\bin\s*\(((?>\s*#{VALUE}\s*,?)+)\))/i
    LONGEST = 20_000

    class << self
      # Each table that the statement writes, with the state in which it leaves a row.
      def writes(sql)
        found = WRITE.match(sql)&.captures
        return [written(*found)] if found && !sql.include?(";")
        return [] if !found && SELECT.match?(sql) && !sql.include?(";")

        bare = without_text(sql)
        writes = [found, *bare.scan(INNER_WRITE)].compact.map { |captures| written(*captures) }.uniq
        writes.empty? && OTHER_WRITE.match?(bare) ? [[nil, nil]] : writes
      end

      def table_read(sql)
        sql.size <= LONGEST && SELECT.match?(sql) ? sql[/\bfrom\s+#{NAME}/io, 1] : nil
      end

      # The keys of `table` that the WHERE clause gives.
      def keys(sql, binds, table)
        bare = without_text(sql)
        at = bare.index(/\bwhere\b/i) or return []
        columns, keys = ["id", "uuid", "#{table.singularize}_id"], []
        while (match = CONDITION.match(bare, at))
          at = match.end(0)
          next unless (match[1] || table) == table && columns.include?(match[2].downcase)

          slot = bare[0, match.begin(0)].count("?") - 1
          (match[3] || match[4]).scan(VALUE) do |text|
            position = text == "?" ? slot += 1 : text[/\A\$(\d+)/, 1]&.to_i&.pred
            value = position ? binds[position] : text.delete("'")
            keys << (value.respond_to?(:value) ? value.value : value).to_s
          end
        end
        keys
      end

      def one_table?(sql)
        !/\b(join|union)\b|\bselect\b.*\bselect\b/im.match?(sql)
      end

      def only_by_key?(sql)
        one_table?(sql) && !/\b(and|or|having|offset|skip|limit\s+0)\b/i.match?(sql)
      end

      def locking?(sql)
        /\bfor\s+(no\s+key\s+|key\s+)?(update|share)\b|\block\s+in\s+share\b/i.match?(sql)
      end

      private

      def written(insert, _update, delete, table)
        [table, delete ? "missing" : ("present" if insert&.casecmp?("insert"))]
      end

      def without_text(sql)
        sql.gsub(/\A[^']*`/.match?(sql) ? MYSQL_TEXT : TEXT) { |text| /\A'[\w-]+'\z/.match?(text) ? text : " " }
      end
    end
  end

  # A job's name and id, and those of its arguments that could be a row's key.
  class Job
    Key = Struct.new(:value, :name, :table) do
      def fits?(other)
        return table == other if table

        # A long key, such as a UUID, can be nothing else.
        value.size > 15 || other.singularize.end_with?(name.to_s.sub(/_?(ids?|uuid|pk|key)\z/, ""))
      end
    end
    MOST_KEYS = 100

    attr_reader :name, :id, :active_job

    def self.from_sidekiq(payload)
      data = payload["args"].first if payload["wrapped"]
      return from_active_job(data) if data.is_a?(Hash) && data["job_id"]

      new(payload["class"].to_s, payload["jid"], payload["args"], false)
    end

    def self.from_active_job(data)
      new(data["job_class"], data["job_id"], data["arguments"], true)
    end

    def self.entity(table, key)
      "#{table.singularize}=#{key}"
    end

    def initialize(name, id, arguments, active_job)
      @name, @id, @arguments, @active_job = name, id, arguments, active_job
    end

    def keys
      @keys ||= [].tap do |keys|
        names = parameter_names
        Array(@arguments).each_with_index { |argument, position| collect(argument, names[position], keys, 0) }
      end
    end

    # The row that it is about.
    def entity(written = {})
      written_entity(written) || keys.find(&:table)&.then { |key| Job.entity(key.table, key.value) }
    end

    # `user_id` 5 does not name order 5, and a bare 5 must fit only one of the tables.
    def written_entity(written)
      keys.each do |key|
        tables = written.fetch(key.value, []).map(&:table).uniq.select { |table| key.fits?(table) }
        return Job.entity(tables.first, key.value) if tables.one?
      end
      nil
    end

    private

    def collect(value, name, keys, depth)
      return if keys.size >= MOST_KEYS || depth > 4

      case value
      when Integer then keys << Key.new(value.to_s, name)
      when String then collect_text(value, name, keys)
      when Array then value.first(MOST_KEYS).each { |each| collect(each, name, keys, depth + 1) }
      when Hash
        # A mailer's arguments are all under "args".
        value.first(MOST_KEYS).each { |key, each| collect(each, (key unless key.to_s == "args"), keys, depth + 1) }
      when ActiveRecord::Base
        keys << Key.new(value.id.to_s, nil, value.class.table_name.split(".").last) if value.id
      end
    end

    def collect_text(text, name, keys)
      return unless text.bytesize <= 200 && text.ascii_only?

      model, key = %r{\Agid://[^/]+/([\w:]+)/([\w-]+)(?:\?|\z)}.match(text)&.captures
      return keys << Key.new(text, name) unless model

      table = loaded(model).try(:table_name) || model.demodulize.tableize
      keys << Key.new(key, nil, table.split(".").last)
    end

    def parameter_names
      job_class = loaded(name)
      return [] unless job_class.is_a?(Class) && job_class.method_defined?(:perform)

      parameters = job_class.instance_method(:perform).parameters
      parameters.take_while { |kind, _| %i[req opt].include?(kind) }.map { |_, name| name }
    end

    # Loading a class would run the application's code.
    def loaded(name)
      name.to_s.split("::").reduce(Object) do |scope, part|
        return nil unless scope.is_a?(Module) && /\A[A-Z]\w*\z/.match?(part)
        return nil if scope.autoload?(part) || !scope.const_defined?(part, false)

        scope.const_get(part, false)
      end
    end
  end

  # A transaction's outermost block, or a savepoint in it.
  class Level
    attr_reader :transaction, :parent, :time
    attr_accessor :ending, :name

    def initialize(transaction, parent)
      @transaction, @parent, @time = transaction, parent, Racekit.now
    end

    def undone?
      ending == :rollback || parent&.undone? || false
    end
  end

  # `record` is the one being saved, if any. For an update, `stamp` is its attribute `updated_at`.
  Statement = Struct.new(:sql, :binds, :level, :time, :record, :stamp)

  # One statement's write to one table.
  class Write
    attr_reader :table, :state, :level, :time
    attr_accessor :told_in

    def initialize(table, state, statement)
      @table, @state, @level, @time = table, state, statement.level, statement.time
      record, stamp = statement.record, statement.stamp
      # While a new record is saved, its callbacks may write other rows.
      if table && record&.class&.table_name&.split(".")&.last == table && (state == "present") == stamp.nil?
        @record, @stamp = record, stamp
      elsif table && state != "present" && statement.sql.bytesize <= Sql::LONGEST
        @sql, @binds = statement.sql, statement.binds
      end
    end

    # An INSERT does not show its key, so the record is asked for it afterwards.
    def keys
      @record ? [@record.id.to_s] : (@keys ||= @sql ? Sql.keys(@sql, @binds || [], table) : [])
    end

    # Each state names one `updated_at`. A job that sees the replaced one ran early, one that sees
    # the current one did not, and any other value, as from a trigger or a later write, shows nothing.
    def states
      before, after = @stamp.original_value, @stamp.value if @stamp
      return [state] unless before.acts_like?(:time) && after.acts_like?(:time)

      # In a column of whole seconds, two writes can leave the same value.
      return [state] if (after - before).abs < (before.usec.zero? ? 1 : 0.001)

      [Write.version(before, "replaced"), (Write.version(after, "current") unless after.usec.zero?)].compact
    end

    def self.version(time, standing)
      "updated_at #{Racekit.timestamp(time)}=#{standing}"
    end
  end

  # One call that showed jobs to a worker.
  class Enqueue
    attr_reader :time, :actor
    attr_accessor :jobs, :source, :error, :levels, :inserts, :ran, :settled, :unlogged

    # `kind` has the names of the adapter's class and its ancestors.
    def initialize(jobs, actor, kind, doubt)
      @jobs, @actor, @kind, @doubt = jobs, actor, kind, doubt
      @time, @inserts, @unlogged = Racekit.now, [], 0
    end

    # The connection that has the job's row, if it is one.
    def stored_on
      inserts.find { |_, table| JOB_TABLES.match?(table) || @kind.include?("::DelayedJobAdapter") }&.first
    end

    # These adapters may keep a job for a later bulk insert, or decline it.
    def withheld?
      /SolidQueueAdapter|GoodJob::Adapter/.match?(@kind) && inserts.empty? && !ran && !error
    end

    def doubt(exposed)
      _, table = inserts.find { |connection, _| exposed.any? { |each| each.connection.equal?(connection) } }
      return "an adapter wrote to #{table}. If that row is the job, add the table to JOB_TABLES" if table && !stored_on
      return @doubt unless Racekit.test? && exposed.any?(&:around_a_test?)

      "a test runs inside a transaction that hides the application's. Open it with joinable: false"
    end

    def tell(job, fields)
      failure = error ? { outcome: "raised", detail: error.class.name } : {}
      own = { actor: actor, job: job.name, job_id: job.id, test: (true if Racekit.test?) }
      Log.write(error ? "enqueue-requested" : "published", time, **own, **failure, **fields)
    end

    def safe
      self.settled = true
      return Log.current.count_safe(error ? 0 : jobs.size + unlogged) if Racekit.limited?

      jobs.each { |job| tell(job, entity: job.entity, site: source[:site]) }
    end

    # The jobs that the rate limit lets through.
    def admitted
      self.settled = true
      Log.current.drop(unlogged)
      jobs.first(Log.current.admit(source[:site], jobs.size))
    end
  end

  # The application's transaction on one connection. It is logged only once it has a job and a write.
  class Transaction
    MOST_RECENT = 100
    MOST_WAITING = 1_000
    MOST_WANTED = 10_000

    attr_reader :connection, :level, :raw
    attr_accessor :failed

    # `handle` is Active Record's object. There is none if the application sent BEGIN itself.
    def initialize(connection, handle, stack)
      @connection, @manager, @handle, @stack = connection, connection.transaction_manager, handle, stack
      @root = @level = Level.new(self, nil)
      @raw, @unread = handle.nil?, []
    end

    def ended?
      @level.nil?
    end

    def wrote?
      @first_writes.each_value.any? { |write| !write.level.undone? }
    end

    def wrote_for?(jobs)
      rows.then { |written| jobs.any? { |job| job.written_entity(written) } }
    end

    # Active Record forgets its transactions without a word when it loses their connection.
    def abandoned?
      return true unless connection.transaction_manager.equal?(@manager)

      raw ? !connection.in_use? : !@manager.instance_variable_get(:@stack).include?(@handle)
    end

    # PostgreSQL answers COMMIT with a rollback if a statement has failed. `raw_connection` would
    # turn lazy transactions off.
    def aborted?
      return false unless @name && defined?(PG::Connection)

      driver = connection.instance_variable_get(:@raw_connection) || connection.instance_variable_get(:@connection)
      driver.is_a?(PG::Connection) && !driver.finished? && driver.transaction_status == PG::PQTRANS_INERROR
    end

    def around_a_test?
      Source.around_a_test?(Source.of_transaction(@stack))
    end

    def savepoint
      @level = Level.new(self, @level)
    end

    # Most transactions enqueue nothing, so their statements are kept and never read.
    def note(statement)
      @unread << statement
      Racekit.quietly { catch_up } if @name || @waiting || @unread.size >= MOST_RECENT
    end

    def followed?
      @name || @waiting
    end

    def catch_up
      @first_writes ||= {}
      @recent ||= []
      while (statement = @unread.shift)
        sql = statement.sql = statement.sql.scrub
        writes = Sql.writes(sql).each { |table, state| write(Write.new(table, state, statement)) }
        next unless writes.empty? && Sql::CALL.match?(sql)

        @doubt = "a transaction called a database function, which may have written"
      end
      self
    end

    # Only a later write will show whether a job that precedes the first one is unsafe.
    def hold(enqueue)
      @waiting ||= []
      @waiting.reject!(&:settled) if @waiting.first&.settled
      return @waiting << enqueue if @waiting.size < MOST_WAITING
      return if enqueue.settled
      return release_waiting.then { publish(enqueue) } unless Racekit.limited?

      @waiting.last.unlogged += enqueue.jobs.size
      enqueue.settled = true
    end

    def publish(enqueue, earlier: true)
      jobs = enqueue.admitted
      return if jobs.empty?

      start(enqueue.actor)
      written = rows
      keys = jobs.flat_map(&:keys).map(&:value)
      @wanted.clear if @wanted.size > MOST_WANTED
      @wanted.merge(keys)
      tell_earlier_writes(keys.flat_map { |key| written.fetch(key, []) }, keys) if earlier
      enter(enqueue.levels.find { |level| level.transaction.equal?(self) })
      shared = { transaction: @name, **enqueue.source, **@opener }
      jobs.each { |job| enqueue.tell(job, entity: job.entity(written), **shared) }
    end

    # `ending` is :commit, :rollback, or :unknown. `since` is from just before COMMIT was sent.
    def close(level, ending, since = nil)
      return if level.ending || ended?

      level.ending = ending
      @level = level.parent
      return unless @name || @waiting

      now = Racekit.now
      Racekit.aside do
        next finish(ending, now, since) if level.equal?(@root)

        tell("rollback-to", now, savepoint: level.name) if level.name && ending == :rollback
        tell("release", now, savepoint: level.name) if level.name
      end
    end

    def abandon
      close(@root, :unknown)
    end

    # After a failed statement, some databases still commit and some do not.
    def end_raw(ending, since, error)
      close(@root, ending == :commit && (failed || error) ? :unknown : ending, since)
    end

    # A transaction with no known end leaves its jobs undecided.
    def undecided(enqueue, why)
      Log.blind_spot(why)
      apart = Transaction.new(connection, @handle, @stack)
      enqueue.levels = [apart.level]
      apart.began_at(@root.time).catch_up.publish(enqueue)
      apart.abandon
    end

    protected

    def began_at(time)
      tap { @began = time }
    end

    private

    def write(write)
      first = @first_writes[write.table]
      @first_writes[write.table] = write if first.nil? || first.level.undone?
      @recent.shift if @recent.push(write).size > MOST_RECENT
      release_waiting
      return unless @name

      tell_table(write) if @first_writes[write.table].equal?(write)
      tell_rows(write) if write.keys.any? { |key| @wanted.include?(key) }
    end

    def finish(ending, now, since)
      @waiting&.each do |enqueue|
        next if enqueue.settled
        next undecided(enqueue, @doubt) if @doubt

        enqueue.safe if enqueue.levels.all? { |level| level.transaction.ended? }
      end
      if @name
        event = ending == :unknown ? "outcome-unknown" : ending.to_s
        tell(event, now, took: (now - since if ending == :commit && since))
      end
      @stack = @recent = @waiting = @unread = nil
    end

    def release_waiting
      waiting, @waiting = @waiting, nil
      waiting&.each { |enqueue| publish(enqueue, earlier: false) unless enqueue.settled }
    end

    def rows
      @recent.each_with_object({}) do |write, rows|
        write.keys.each { |key| (rows[key] ||= []) << write } unless write.level.undone?
      end
    end

    def start(actor)
      return if @name

      @name, @actor, @wanted, @tables_told = "t#{Log.current.number}", actor, Set.new, {}
      frame = Source.of_transaction(@stack)
      @opener = { opened_at: frame&.site, opened_by: Source.name_of(frame) }
      tell("begin", @began || @root.time, site: frame&.site, detail: @opener[:opened_by])
    end

    def tell_earlier_writes(keyed, keys)
      standing = @first_writes.values.reject { |write| write.level.undone? }
      (standing | keyed).sort_by(&:time).each do |write|
        tell_table(write) if standing.include?(write)
        tell_rows(write, write.keys & keys) if keyed.include?(write)
      end
    end

    def tell_table(write)
      return if @tables_told[write.table].equal?(write)

      @tables_told[write.table] = write
      enter(write.level)
      tell("write", write.time, table: write.table)
    end

    def tell_rows(write, keys = write.keys.select { |key| @wanted.include?(key) })
      enter(write.level)
      keys.each do |key|
        # A row that is told late stands inside the newest savepoint, and is told again if that is undone.
        told = (write.told_in ||= {})
        next if told[key] && !told[key].undone?

        told[key] = @level
        row = { table: write.table, entity: Job.entity(write.table, key) }
        write.states.each { |state| tell("write", write.time, state: state, **row) }
      end
    end

    # A savepoint is told only when something happens inside it.
    def enter(level)
      return unless level.parent

      enter(level.parent)
      return if level.ending || level.name

      level.name = "s#{Log.current.number}"
      tell("savepoint", level.time, savepoint: level.name)
    end

    def tell(event, time, fields)
      Log.write(event, time, actor: @actor, transaction: @name, **fields)
    end
  end

  # One attempt at a job: its first read of each row that its arguments name, and its first work.
  class Run
    MOST_READS = 5
    # A job that has not read its row by then is not going to, and the search costs time.
    MOST_STATEMENTS = 50

    attr_reader :job
    attr_accessor :handled, :retried

    def initialize(job, attempt, logged)
      @job, @attempt, @logged, @statements, @read = job, attempt, logged, 0, []
      tell("start", entity: @entity = job.entity) if logged
    end

    def actor
      "#{job.id}##{@attempt}"
    end

    def watching?
      @logged && !(@worked && @statements >= MOST_STATEMENTS)
    end

    def worked(event, fields)
      tell(event, fields) if @logged && !@worked
      @worked = true
    end

    def statement(sql, binds, since)
      now, @answer = Racekit.now, nil
      write = Sql.writes(sql).first
      return worked("write", table: write.first) if write
      return if (@statements += 1) > MOST_STATEMENTS

      table = Sql.table_read(sql)
      keys = table ? Sql.keys(sql, binds || [], table) : []
      own = keys & job.keys.map(&:value)
      # Only its first read can clear a job: before any later one, it may have read something old.
      @read_other_rows = @has_read
      @has_read ||= /\bfrom\b/i.match?(sql)
      own.each do |key|
        entity = Job.entity(table, key)
        next if @read.include?(entity) || @read.size >= MOST_READS

        @read << entity
        @entity ||= entity
        took = now - since if since && !@read_other_rows
        tell("read", { entity: entity, took: took, locking: (true if Sql.locking?(sql)) }, now)
        @answer = [entity, sql, now] if keys.one?
      end
    end

    def expect_answer
      @answer = nil
    end

    def answered(result)
      entity, sql, time = @answer
      @answer = nil
      return unless entity && result.is_a?(ActiveRecord::Result)

      if result.rows.empty?
        tell("observed", { entity: entity, state: "missing" }, time) if Sql.only_by_key?(sql)
      elsif result.rows.one? && !@read_other_rows && Sql.one_table?(sql)
        return unless (column = result.columns.index("updated_at"))

        seen = ActiveRecord::Type::DateTime.new.deserialize(result.rows.first[column])
        tell("observed", { entity: entity, state: Write.version(seen, "current") }, time) if seen.acts_like?(:time)
      end
    end

    # Only the error's class is told, since its message often quotes a row.
    def finish(raised)
      return unless @logged

      error = raised || handled
      # The queue decides whether to retry only after the job has ended, so "failed" is not final.
      outcome = raised ? "failed" : retried ? "retry" : handled ? "raised" : "done"
      missing = [error, error&.cause, error&.cause&.cause].any?(ActiveRecord::RecordNotFound)
      tell("finish", entity: @entity, outcome: outcome, state: ("missing" if missing), detail: error&.class&.name)
    end

    private

    def tell(event, fields, time = Racekit.now)
      Log.write(event, time, actor: actor, job: job.name, job_id: job.id, attempt: @attempt, **fields)
    end
  end

  # What one thread is doing, or one fiber where Rails gives each its own connection.
  class Context
    ISOLATION = (ActiveSupport::IsolatedExecutionState if defined?(ActiveSupport::IsolatedExecutionState))

    attr_accessor :busy, :owner, :transactions, :enqueue, :run, :saving, :stamp, :beginning, :inline

    def self.current
      if ISOLATION && ISOLATION.isolation_level == :fiber
        # ActionController::Live copies these variables to another thread.
        context = Thread.current[:racekit]
        context&.owner.equal?(Fiber.current) ? context : Thread.current[:racekit] = new(Fiber.current)
      else
        Thread.current.thread_variable_get(:racekit) || Thread.current.thread_variable_set(:racekit, new(nil))
      end
    end

    def initialize(owner)
      @owner, @transactions, @pid = owner, [], Process.pid
    end

    def actor
      run&.actor || (@actor ||= "#{Rails.application.executor.active? ? "request" : "thread"}-#{Log.current.number}")
    end

    def request_ended
      @actor = nil
      @transactions.delete_if(&:ended?)
      Racekit.quietly { open_transactions } unless @transactions.empty?
      Racekit.quietly { Log.current.tick } if Racekit.limited?
    end

    def open_transactions
      # What a parent process began to tell, its child does not finish.
      @pid, @transactions, @actor = Process.pid, [], nil if @pid != Process.pid
      return @transactions if @transactions.empty?

      @transactions.each { |each| each.abandon if !each.ended? && each.abandoned? }
      @transactions.delete_if(&:ended?)
    end

    def transaction_on(connection)
      index = @transactions.rindex { |each| each.connection == connection && each.level }
      @transactions[index] if index
    end

    def began(connection, handle, in_block = false)
      outer = transaction_on(connection) unless open_transactions.empty?
      return outer.savepoint if outer
      return if Racekit.test? && handle && Source.test_wrapper?(handle, in_block)

      Hooks.sidekiq unless Hooks.sidekiq?
      # A stack is costly, and the usual transaction can still be found in it when it has a job.
      stack = caller_locations if Racekit.test? || !in_block || !@transactions.empty?
      @transactions.push(Transaction.new(connection, handle, stack)).last.level
    end

    # This runs for every statement, so it does next to nothing until there is a job.
    def statement(payload, started)
      @statement_began = started
      sql, name, connection = payload[:sql], payload[:name], payload[:connection]
      return if @busy || payload[:cached] || name == "SCHEMA" || !(connection && sql.is_a?(String))

      transaction = transaction_on(connection)
      if transaction ? transaction.raw : !@beginning && sql.start_with?(*Sql::BEGINNINGS)
        return if Racekit.quietly { controls_by_hand?(sql.scrub, payload, transaction) }
      end
      return if name == "TRANSACTION" || payload[:exception]
      return Racekit.quietly { stored(sql.scrub, connection) } if @enqueue

      Racekit.quietly { run.statement(sql.scrub, payload[:binds], since) } if @run&.watching?
      return unless transaction

      statement = Statement.new(sql.frozen? ? sql : sql.dup, payload[:binds], transaction.level, Racekit.now, @saving, @stamp)
      transaction.note(statement)
    end

    def published(enqueue)
      jobs, stored_on = enqueue.jobs, enqueue.stored_on
      run.retried = true if run && jobs.reject! { |job| job.id == run.job.id }
      return if jobs.empty? || enqueue.withheld?

      run&.worked("effect", detail: "job") unless enqueue.error
      # A job's row shows at its own commit, which follows those of the transactions inside it.
      exposed = open_transactions.take_while { |each| !each.connection.equal?(stored_on) }.each(&:catch_up)
      enqueue.levels = exposed.map(&:level)
      return enqueue.safe if exposed.empty? && Racekit.limited?

      enqueue.source = Source.of_enqueue(caller_locations, jobs.first.active_job)
      return enqueue.safe if exposed.empty?

      doubt = enqueue.doubt(exposed)
      writing = exposed.select(&:wrote?)
      return (writing.first || exposed.first).undecided(enqueue, doubt) if doubt
      return exposed.each { |each| each.hold(enqueue) } if writing.empty?

      (writing.find { |each| writing.one? || each.wrote_for?(jobs) } || writing.first).publish(enqueue)
    end

    private

    # When the latest statement began, by the clock of the lines.
    def since
      Racekit.now - ((Process.clock_gettime(Process::CLOCK_MONOTONIC) - @statement_began) * 1e6).ceil
    end

    # What an enqueue call writes is the job's own row.
    def stored(sql, connection)
      Sql.writes(sql).each { |table, state| enqueue.inserts << [connection, table] if state == "present" }
    end

    # Active Record does not know of a transaction that the application begins and ends in SQL.
    def controls_by_hand?(sql, payload, transaction)
      connection, error = payload[:connection], payload[:exception]
      if !transaction
        return false if error || connection.transaction_open? || !Sql::BEGINS.match?(sql)

        began(connection, nil)
      elsif (ending = Sql::ENDS.match(sql))
        transaction.end_raw(ending[1] ? :commit : :rollback, since, error)
        true
      elsif error
        transaction.failed = true
      end
    end
  end

  # Every method of Rails and Sidekiq that the recorder wraps. Each calls the original exactly once.
  module Hooks
    # Queues and databases that have no hook here. The report names those that are loaded.
    UNSEEN = %w[Resque Shoryuken Sneakers SuckerPunch Bunny Karafka Sequel Mongoid].freeze

    class << self
      def install
        # After other code's patches: one that aliases a method which is already wrapped never returns.
        Rails.application.config.after_initialize do
          ActiveSupport.on_load(:active_record) { Racekit.safely { Hooks.active_record } }
          ActiveSupport.on_load(:active_job) { Racekit.safely { Hooks.active_job } }
          Racekit.safely { Hooks.sidekiq }
        end
        ActiveSupport::Notifications.subscribe("deliver.action_mailer") do
          Racekit.quietly { |context| context.run&.worked("effect", detail: "mail") }
        end
        Rails.application.executor.to_complete { Context.current.request_ended }
        # Or Rails would name this file as the source of queries and enqueues.
        Rails.backtrace_cleaner.add_silencer { |line| line.include?("initializers/#{File.basename(__FILE__)}") }
        at_exit { Racekit.quietly { Log.current.report } } if Racekit.limited?
      end

      # Only a class's own method needs `prepend`, which gets in the way of a test's stubs.
      def wrap(owner, hooks)
        names = hooks.instance_methods + hooks.private_instance_methods
        own = owner.instance_methods(false) + owner.private_instance_methods(false)
        (names & own).empty? ? owner.include(hooks) : owner.prepend(hooks)
      end

      def active_record
        adapters = ActiveRecord::ConnectionAdapters
        wrap(adapters::AbstractAdapter, Reads)
        wrap(adapters::AbstractAdapter, JoinedTransactions) if Racekit.test?
        wrap(adapters::TransactionManager, Beginnings)
        %i[RealTransaction SavepointTransaction RestartParentTransaction].each do |name|
          wrap(adapters.const_get(name), Endings) if adapters.const_defined?(name)
        end
        wrap(ActiveRecord::Base, Saves)
        ActiveSupport::Notifications.monotonic_subscribe("sql.active_record") do |_name, started, _ended, _id, payload|
          Context.current.statement(payload, started)
        end
      end

      def active_job
        wrap(ActiveJob::Base, Jobs)
        wrap(ActiveJob::Base.singleton_class, Executions)
      end

      def sidekiq?
        @sidekiq
      end

      # Sidekiq may be loaded late, and its test modes later still, so this is asked again and again.
      def sidekiq
        return unless defined?(::Sidekiq::Client)

        unless @sidekiq
          @sidekiq = true
          ::Sidekiq::Client.prepend(SidekiqClient, SidekiqPush)
          ::Sidekiq.configure_server { |config| config.server_middleware { |chain| chain.prepend(SidekiqRuns) } }
        end
        return unless defined?(::Sidekiq::TestingClient)

        ::Sidekiq::Testing.server_middleware { |chain| chain.prepend(SidekiqRuns) unless chain.exists?(SidekiqRuns) }
        return if @sidekiq_testing

        # Before Sidekiq 7 its test modes replace `raw_push`, and never call the one behind them.
        @sidekiq_testing = true
        ::Sidekiq::Client.prepend(SidekiqPush.dup)
      end

      def adapter(adapter)
        # Rails logs an enqueue before a deferred push, and the log must show that this was watched.
        Log.current.start
        sidekiq
        return if adapter.is_a?(Adapter)

        wrap(adapter.singleton_class, Adapter)
        wrap(adapter.singleton_class, BulkAdapter) if adapter.respond_to?(:enqueue_all)
      end

      def setup
        versions = { ruby: RUBY_VERSION, rails: Rails.version }
        versions[:sidekiq] = ::Sidekiq::VERSION if defined?(::Sidekiq::VERSION)
        deferral = {}
        if defined?(ActiveJob) && !ActiveJob.autoload?(:Base)
          deferral[:enqueue_after_transaction_commit] = ActiveJob::Base.try(:enqueue_after_transaction_commit)
        end
        deferral[:transactional_push] = ::Sidekiq.try(:default_job_options)&.key?("client_class") if versions[:sidekiq]
        problems = ["the application has no Active Record, so no transaction is seen"] unless defined?(ActiveRecord)
        unseen = UNSEEN.select { |name| Object.const_defined?(name) }.presence
        { mode: Racekit.mode, versions: versions, deferral: deferral.compact, problems: problems, unseen: unseen }
      end

      # Wraps an Active Job adapter's call. Sidekiq's may defer the push, which shows by itself.
      def enqueue_through(adapter, jobs, &call)
        kind = Racekit.quietly { (adapter.is_a?(Module) ? adapter : adapter.class).ancestors.join(" ") }
        return yield if kind.nil? || kind.include?("::SidekiqAdapter") || (kind.include?("InlineAdapter") && !Racekit.test?)

        jobs_of = -> { jobs.map { |job| Job.new(job.class.name, job.job_id, job.arguments, true) } }
        enqueue(jobs_of, kind, Racekit.quietly { doubt_of(kind, jobs) }, &call)
      end

      def doubt_of(kind, jobs)
        if /::(Que|QueueClassic)Adapter/.match?(kind)
          "Que and queue_classic do not show which connection stores a job"
        elsif kind.include?("InlineAdapter") && jobs.first.class.try(:enqueue_after_transaction_commit) == :default
          "the inline adapter never defers a job, where the real one may. Use the test adapter"
        end
      end

      def enqueue(jobs, kind = "", doubt = nil)
        context = Context.current
        return yield if context.enqueue

        enqueue = Racekit.quietly { context.enqueue = Enqueue.new(jobs.call, context.actor, kind, doubt) }
        return yield unless enqueue

        begin
          yield
        rescue Exception => error
          enqueue.error = error unless enqueue.ran
          raise
        ensure
          context.enqueue = nil
          Racekit.quietly { context.published(enqueue) }
        end
      end

      def run_job(job, attempt)
        context = Context.current
        # `perform_inline` is no job of its own, though it goes through Sidekiq's middleware.
        return yield if context.run && !context.enqueue

        outer = [context.enqueue, context.transactions, context.run, context.inline]
        run = Racekit.quietly do
          # A job that runs inside its own enqueue stands for separate work, on another connection.
          if context.enqueue
            context.enqueue.ran = context.inline = true
            context.enqueue, context.transactions = nil, []
          end
          context.run = Run.new(job.call, attempt.call, !(context.inline || Racekit.test? || Racekit.limited?))
        end
        yield
      rescue Exception => error
        raise
      ensure
        Racekit.quietly { run&.finish(error) }
        context.enqueue, context.transactions, context.run, context.inline = outer if outer
      end

      def saving(record, stamp)
        context = Context.current
        outer_record, outer_stamp = context.saving, context.stamp
        context.saving, context.stamp = record, stamp
        yield
      ensure
        context.saving, context.stamp = outer_record, outer_stamp if context
      end
    end

    # BEGIN is sent only with the first statement, so the SQL alone would miss an enqueue before it.
    module Beginnings
      ruby2_keywords def begin_transaction(*)
        context = Context.current
        context.beginning = true
        handle = super
        in_block = caller_locations(1, 1).first&.base_label == "within_new_transaction"
        Racekit.safely { handle.racekit_level = context.began(@connection, handle, in_block) } unless context.busy
        handle
      ensure
        context&.beginning = false
      end
    end

    # Both end the transaction before Active Record runs its callbacks.
    module Endings
      REFUSALS = /TransactionRollbackError|RecordNotUnique|InvalidForeignKey|IntegrityConstraintViolation|RaiseException/

      attr_accessor :racekit_level

      def commit
        level = racekit_level or return super
        aborted = level.transaction.followed? && Racekit.quietly { level.transaction.aborted? }
        since = Racekit.now
        result = super
        level.transaction.close(level, aborted ? :rollback : :commit, since)
        result
      rescue Exception => error
        # A COMMIT that was cut off may have gone through, whatever Active Record does next.
        Racekit.quietly do
          refused = aborted || [error, error.cause].any? { |each| REFUSALS.match?(each.class.ancestors.join(" ")) }
          level.transaction.close(level, refused ? :rollback : :unknown) if level && !level.parent
        end
        raise
      end

      def rollback_records
        racekit_level&.transaction&.close(racekit_level, :rollback)
        super
      end
    end

    # An inline job's transaction joins its enqueuer's, where a worker would have opened its own.
    module JoinedTransactions
      def transaction(*arguments, **options, &block)
        context = Context.current
        joins = context.inline && current_transaction.joinable? && !options[:requires_new]
        return super unless block && joins && !context.transaction_on(self)

        super(*arguments, **options) do |*given|
          level = Racekit.quietly { context.began(self, current_transaction) }
          block.call(*given)
        rescue Exception => error
          raise
        ensure
          Racekit.quietly { level&.transaction&.close(level, error ? :rollback : :commit) }
        end
      end
    end

    module Reads
      ruby2_keywords def select_all(*)
        run = Context.current.run or return super
        run.expect_answer
        super.tap { |result| Racekit.quietly { run.answered(result) } }
      end
    end

    module Saves
      private

      ruby2_keywords def _create_record(*)
        Hooks.saving(self, nil) { super }
      end

      ruby2_keywords def _update_row(names, *)
        Hooks.saving(self, names.include?("updated_at") && @attributes["updated_at"]) { super }
      end
    end

    module Jobs
      def queue_adapter
        super.tap { |adapter| Racekit.quietly { Hooks.adapter(adapter) } }
      end

      # `retry_on` and `discard_on` keep the error from the queue.
      ruby2_keywords def rescue_with_handler(error, *)
        Racekit.quietly { |context| context.run.handled = error if context.run&.job&.id == job_id }
        super
      end
    end

    module Executions
      def execute(data)
        Hooks.run_job(-> { Job.from_active_job(data) }, -> { data["executions"].to_i + 1 }) { super }
      end
    end

    # The adapter is called at the real enqueue, after any deferral.
    module Adapter
      ruby2_keywords def enqueue(job, *)
        Hooks.enqueue_through(self, [job]) { super }
      end

      ruby2_keywords def enqueue_at(job, *)
        Hooks.enqueue_through(self, [job]) { super }
      end
    end

    module BulkAdapter
      ruby2_keywords def enqueue_all(jobs, *)
        Hooks.enqueue_through(self, jobs) { super }
      end
    end

    module SidekiqClient
      ruby2_keywords def initialize(*)
        Racekit.quietly { Hooks.sidekiq }
        super
      end
    end

    # This comes after deferral, and after any middleware that drops a job.
    module SidekiqPush
      private

      def raw_push(payloads)
        return super if Racekit.quietly { Source.requeue?(caller_locations(1, 24)) }

        Hooks.enqueue(-> { payloads.map { |payload| Job.from_sidekiq(payload) } }) { super }
      end
    end

    class SidekiqRuns
      def call(_worker, payload, _queue, &job)
        return yield if payload["wrapped"]

        Hooks.run_job(-> { Job.from_sidekiq(payload) }, -> { (payload["retry_count"] || -1) + 2 }, &job)
      end
    end
  end
end

Racekit.safely { Racekit.install }
