# What the programs on a host have in common. They need only Debian's perl-base.
package Host;
use strict;
use warnings;
use Exporter 'import';
use Fcntl ':flock';
use IO::Socket::UNIX;
use Socket qw(inet_pton AF_INET AF_INET6);

our @EXPORT = qw($RUN $PROXIES make_folders slurp put save now release take_lock ask stat_rows old_pids address_bytes);
our $RUN = '/run/mooring';
# Holds the files of each balancer's HAProxy, named for the balancer's ID.
our $PROXIES = "$RUN/haproxy";
$ENV{PATH} = '/usr/sbin:/usr/bin:/sbin:/bin';
$SIG{PIPE} = 'IGNORE';

# The folders may be deleted at any time, so they are created again before use.
sub make_folders { mkdir $_ for $RUN, $PROXIES }
make_folders();

# Empty if there is no such file.
sub slurp {
    open(my $file, '<', $_[0]) or return '';
    local $/;
    return scalar(<$file>) // '';
}

sub put {
    my ($path, $text) = @_;
    open(my $file, '>', $path) or die "cannot write $path: $!\n";
    print $file $text;
    close $file or die "cannot write $path: $!\n";
}

# Replaces the file atomically, and only if it differs.
sub save {
    my ($path, $text) = @_;
    return if -e $path && slurp($path) eq $text;
    put("$path.new", $text);
    rename "$path.new", $path or die "cannot write $path: $!\n";
}

# Monotonic time, in seconds.
sub now { (split ' ', slurp('/proc/uptime'))[0] // die "cannot read /proc/uptime\n" }

sub address_bytes { inet_pton($_[0] =~ /:/ ? AF_INET6 : AF_INET, $_[0]) // '' }

# The folder of the current release, with the link resolved, so that files read from it belong
# together.
sub release {
    return '/var/lib/mooring/' . (readlink('/var/lib/mooring/current') // 'current');
}

# The lock is held until the returned handle is dropped.
sub take_lock {
    my $path = "$RUN/$_[0].lock";
    make_folders();
    open(my $lock, '>>', $path) or die "cannot lock $path: $!\n";
    flock $lock, LOCK_EX;
    return $lock;
}

# The reply of a balancer's HAProxy: empty if it is not running, and undefined if it is too slow.
sub ask {
    my ($id, $command, $seconds) = @_;
    my $reply = eval {
        local $SIG{ALRM} = sub { die "silent\n" };
        alarm($seconds // 3);
        my $socket = IO::Socket::UNIX->new(Peer => "$PROXIES/$id.sock") or return '';
        print $socket "$command\n";
        local $/;
        scalar(<$socket>) // '';
    };
    alarm 0;
    return $reply;
}

# For each server in a reply to `show stat`: its backend's name, its own, and these columns.
sub stat_rows {
    my ($reply, @names) = @_;
    my ($heading, @rows) = grep {/,/} split /\n/, $reply // '';
    my @titles = split /,/, $heading // return;
    my %column = map { $titles[$_] => $_ } 0 .. $#titles;
    my @columns = (0, 1, @column{@names});
    return grep { defined $_->[-1] } map { [(split /,/, $_, -1)[@columns]] } @rows;
}

# A balancer's processes that a reload has replaced and that still run, the oldest first.
sub old_pids {
    my ($id) = @_;
    my @pids = grep { "$_\n" ne slurp("$PROXIES/$id.pid") } split ' ', slurp("$PROXIES/$id.old");
    return grep { index(slurp("/proc/$_/cmdline"), "$PROXIES/$id.cfg") >= 0 } @pids;
}

1;
